// As much of the ATOM management API as reads and creates queues and subscriptions.
import { createQueue, createSubscription, lookup } from './namespace.js';
import { attempt, Refusal } from './refusal.js';
import { demand, rightsOf } from './rights.js';

const ATOM = 'xmlns="http://www.w3.org/2005/Atom"';
const STARTED = new Date().toISOString();

const isSubscription = (path) => /\/subscriptions\//i.test(path);
const elements = (fields) => Object.entries(fields).map(([name, value]) => `<${name}>${value}</${name}>`).join('');

function describe({ path, spec, source }) {
  const { ready, locked, scheduled, dead } = source.counts();
  const description = elements({
    [isSubscription(path) ? 'SubscriptionDescription' : 'QueueDescription']: elements({
      LockDuration: `PT${spec.lock / 1000}S`,
      RequiresDuplicateDetection: spec.duplicateDetection,
      RequiresSession: spec.sessions,
      MaxDeliveryCount: spec.maxDeliveries,
      MessageCount: ready + locked + scheduled + dead,
      CreatedAt: STARTED,
      UpdatedAt: STARTED,
      AccessedAt: STARTED,
      CountDetails: elements({
        ActiveMessageCount: ready + locked,
        DeadLetterMessageCount: dead,
        ScheduledMessageCount: scheduled,
        TransferMessageCount: 0,
        TransferDeadLetterMessageCount: 0,
      }),
    }),
  });
  return `<entry ${ATOM}><title>${path}</title><content type="application/xml">${description}</content></entry>`;
}

function perform(request, path) {
  demand(rightsOf(request.headers.authorization), 'Manage');
  const entity = lookup(path);
  if (request.method === 'PUT') {
    if (entity) throw new Refusal(409, '', 'The entity already exists.');
    return describe(isSubscription(path) ? createSubscription(path) : createQueue(path));
  }
  if (request.method !== 'GET') throw new Refusal(405, '', 'This server only reads and creates.');
  return entity?.source ? describe(entity) : `<feed ${ATOM}><title>Publicly Listed Services</title></feed>`;
}

export function serveAdmin(request, path) {
  let body;
  const refusal = attempt(() => {
    body = perform(request, path);
  });
  if (!refusal) return [200, body];
  return [refusal.status, elements({ Error: elements({ Code: refusal.status, Detail: refusal.description }) })];
}
