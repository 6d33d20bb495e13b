// The namespace: every entity, by its path.
import { Queue } from './queue.js';
import { busy, closed, notAllowed, notFound } from './refusal.js';
import { SessionQueue } from './sessions.js';

const DEFAULTS = { lock: 60_000, maxDeliveries: 10, sessions: false, duplicateDetection: false };
const entities = new Map();

// An Entity is something with an address. A queue receives from the one Queue
// that it sends to; a topic only sends, and a subscription only receives.
class Entity {
  links = new Set();
  throttled = 0; // how many more operations to refuse
  refusing = undefined; // the condition that every send is refused with
  #seen = new Set();

  constructor(path, spec, { source, targets }) {
    Object.assign(this, { path, spec, source, targets });
    entities.set(path.toLowerCase(), this);
  }

  admit() {
    if (this.throttled > 0) {
      this.throttled--;
      throw busy();
    }
  }

  // send returns a sequence number for each message. A duplicate is dropped
  // and reported as sent.
  send(messages) {
    if (!this.targets) throw notAllowed(`'${this.path}' takes no sends.`);
    if (this.refusing) throw closed(this.refusing);
    for (const queue of this.targets) messages.forEach((message) => queue.check(message));
    return messages.map((message) => {
      if (this.spec.duplicateDetection && message.id !== undefined) {
        if (this.#seen.has(message.id)) return 0;
        this.#seen.add(message.id);
      }
      return this.targets.map((queue) => queue.add(message))[0] ?? 0;
    });
  }
}

function newQueue(path, spec) {
  const deadLetters = new Queue(spec);
  new Entity(`${path}/$DeadLetterQueue`, spec, { source: deadLetters });
  return new (spec.sessions ? SessionQueue : Queue)(spec, deadLetters);
}

export function createQueue(path, given) {
  const spec = { ...DEFAULTS, ...given };
  const source = newQueue(path, spec);
  return new Entity(path, spec, { source, targets: [source] });
}

export function createTopic(path, given) {
  return new Entity(path, { ...DEFAULTS, ...given }, { targets: [] });
}

export function createSubscription(path, given) {
  const topic = find(path.replace(/\/subscriptions\/[^/]+$/i, ''));
  const spec = { ...DEFAULTS, ...given };
  const source = newQueue(path, spec);
  topic.targets.push(source);
  return new Entity(path, spec, { source });
}

export function lookup(address) {
  return entities.get(address.toLowerCase().replace(/\/\$management$/, ''));
}

export function find(address) {
  const entity = lookup(address);
  if (!entity) throw notFound(address);
  return entity;
}

// family lists an entity and those below it.
export function family(path) {
  const prefix = `${path.toLowerCase()}/`;
  return [...entities].filter(([key]) => `${key}/`.startsWith(prefix)).map(([, entity]) => entity);
}

export function remove(entity) {
  entities.delete(entity.path.toLowerCase());
}
