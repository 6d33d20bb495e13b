// A Queue holds messages and their locks. Subscriptions and dead-letter
// sub-queues are queues too.
import { randomUUID } from 'node:crypto';
import { Heap, Log } from './collections.js';
import { lockLost, notAllowed, tooLarge } from './refusal.js';

const LONGEST_TIMER = 2 ** 31 - 1;

export class Queue {
  log = new Log();
  locks = new Map(); // by token
  consumers = new Set();
  totals = { completed: 0, released: 0, renewals: 0 };
  scheduled = 0;
  #ready = new Heap();
  lastSequence = 0;

  // A queue with no deadLetters is itself a dead-letter sub-queue.
  constructor(spec, deadLetters) {
    this.spec = spec;
    this.deadLetters = deadLetters;
  }

  // check refuses a message that this queue could not hold.
  check() {}

  add(message) {
    const entry = { message, sequence: ++this.lastSequence, enqueuedAt: Date.now(), deliveries: 0 };
    this.log.add(entry);
    if (message.scheduledAt > entry.enqueuedAt) {
      entry.scheduled = true;
      this.scheduled++;
      this.#addWhenDue(entry);
    } else {
      this.offer(entry);
    }
    return entry.sequence;
  }

  #addWhenDue(entry) {
    const wait = entry.message.scheduledAt - Date.now();
    if (wait > 0) {
      setTimeout(() => this.#addWhenDue(entry), Math.min(wait, LONGEST_TIMER));
      return;
    }
    this.scheduled--;
    this.log.delete(entry);
    this.add(entry.message);
  }

  offer(entry) {
    this.#ready.push(entry);
    this.wake();
  }

  attach(consumer) {
    if (consumer.wantsSession) {
      throw notAllowed('A sessionful message receiver cannot be created on an entity that does not require sessions.');
    }
    this.consumers.add(consumer);
    consumer.open();
  }

  // detach frees a consumer's locks. Azure may not count those deliveries;
  // counting them is the harder case for a client.
  detach(consumer) {
    this.consumers.delete(consumer);
    for (const lock of consumer.locks) this.unlock(lock, 'abandoned');
  }

  // wake delivers soon, so that all that happens in one turn is seen together.
  wake() {
    this.waking ??= setImmediate(() => {
      this.waking = undefined;
      this.dispatch();
    });
  }

  // dispatch serves the consumers in turn: the one served goes to the back.
  dispatch() {
    for (const consumer of this.consumers) {
      if (!this.#ready.first) return;
      if (!consumer.hasCredit) continue;
      this.deliver(this.#ready.pop(), consumer);
      this.consumers.delete(consumer);
      this.consumers.add(consumer);
    }
  }

  deliver(entry, consumer) {
    if (this.deadLetters && entry.enqueuedAt + entry.message.timeToLive < Date.now()) {
      this.log.delete(entry);
      return;
    }
    const lock = { token: randomUUID().replaceAll('-', ''), entry, consumer };
    this.locks.set(lock.token, lock);
    consumer.locks.add(lock);
    consumer.send(lock, this.startLock(lock));
  }

  // startLock returns when the lock ends.
  startLock(lock) {
    const until = Date.now() + this.spec.lock;
    clearTimeout(lock.timer);
    lock.timer = setTimeout(() => this.unlock(lock, 'abandoned'), this.spec.lock);
    return until;
  }

  findLock(token) {
    if (!this.locks.has(token)) throw lockLost();
    return this.locks.get(token);
  }

  renew(token) {
    this.totals.renewals++;
    return this.startLock(this.findLock(token));
  }

  renewSession() {
    throw notAllowed('The entity has no sessions.');
  }

  // settle ends a lock as completed, abandoned, released or suspended, which
  // is the protocol's word for dead-lettered.
  settle(token, outcome, properties) {
    const lock = this.findLock(token);
    if (outcome === 'suspended' && !this.deadLetters) throw notAllowed('A dead letter cannot be dead-lettered.');
    if (properties) {
      const message = lock.entry.message.withProperties(properties);
      if (!message.propertiesFit) throw tooLarge('The property section');
      lock.entry.message = message;
    }
    if (outcome in this.totals) this.totals[outcome]++;
    this.unlock(lock, outcome);
  }

  unlock(lock, outcome) {
    const { entry } = lock;
    clearTimeout(lock.timer);
    this.locks.delete(lock.token);
    lock.consumer.locks.delete(lock);
    if (outcome === 'abandoned' && ++entry.deliveries >= this.spec.maxDeliveries && this.deadLetters) {
      entry.message = entry.message.withProperties({
        DeadLetterReason: 'MaxDeliveryCountExceeded',
        DeadLetterErrorDescription: `Message could not be consumed after ${entry.deliveries} delivery attempts.`,
      });
      outcome = 'suspended';
    }
    if (outcome === 'abandoned' || outcome === 'released') {
      this.offer(entry);
      return;
    }
    this.log.delete(entry);
    if (outcome === 'suspended') {
      this.deadLetters.log.add(entry);
      this.deadLetters.offer(entry);
    }
  }

  // revokeLocks makes every lock expire now.
  revokeLocks() {
    for (const lock of this.locks.values()) this.unlock(lock, 'abandoned');
  }

  counts() {
    return {
      ready: this.log.size - this.scheduled - this.locks.size,
      locked: this.locks.size,
      scheduled: this.scheduled,
      dead: this.deadLetters?.log.size ?? 0,
      links: this.consumers.size,
      ...this.totals,
    };
  }
}
