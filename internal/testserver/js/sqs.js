// Runs fauxqs on loopback, closer to SQS than it comes: node sqs.js PORT.
// Limits and faults belong to the proxy in ../sqsserver.
import { buildApp } from "fauxqs";
import { SqsQueue, SqsStore } from "./node_modules/fauxqs/dist/sqs/sqsStore.js";
import { INVALID_MESSAGE_BODY_CHAR } from "./node_modules/fauxqs/dist/sqs/sqsTypes.js";

const MAX_BATCH = 10;
const { enqueue, dequeue, dequeueFifo } = SqsQueue.prototype;

// fauxqs refuses emoji, which SQS allows. The proxy checks characters instead.
INVALID_MESSAGE_BODY_CHAR.test = () => false;

let arrivals = 0;
SqsQueue.prototype.enqueue = function (message) {
  message.arrival = arrivals++;
  enqueue.call(this, message);
};

SqsQueue.prototype.dequeue = function (limit, ...options) {
  this.processTimers();
  this.processTimers = () => {}; // no lease may end in the middle of a receive
  const received = (this.isFifo() ? takeGroups : takeOldest)(this, limit, options);
  delete this.processTimers;
  for (const reply of received) nameSource(reply, this.inflightMessages.get(reply.ReceiptHandle).message);
  return received;
};

// takeOldest shuffles only the head of the queue, which stays cheap under a long backlog.
function takeOldest(queue, limit, options) {
  const backlog = queue.messages;
  const received = [];
  while (received.length < limit && backlog.length > 0) {
    queue.messages = backlog.splice(0, limit - received.length);
    received.push(...dequeue.call(queue, limit, ...options));
  }
  queue.messages = backlog;
  return received;
}

// takeGroups returns as much of one group as it can before it turns to the next, as SQS does.
function takeGroups(queue, limit, options) {
  const groups = queue.fifoMessages;
  const locks = queue.fifoLockedGroups;
  const received = [];
  for (const [id, waiting] of groups) {
    if (received.length === limit) break;
    if (locks.has(id)) continue;

    // Messages that were handed back sit at the front, in any order.
    waiting.unshift(...waiting.splice(0, MAX_BATCH).sort((a, b) => a.arrival - b.arrival));
    queue.fifoMessages = new Map([[id, waiting]]);
    const before = received.length;
    while (received.length < limit && waiting.length > 0) {
      received.push(...dequeueFifo.call(queue, 1, ...options));
      locks.delete(id);
    }
    if (received.length > before) locks.set(id, received.length - before);

    groups.delete(id);
    if (waiting.length > 0) groups.set(id, waiting); // to the back, so that no group starves
  }
  queue.fifoMessages = groups;
  return received;
}

// nameSource adds DeadLetterQueueSourceArn to the attributes that fauxqs is about to set.
function nameSource(reply, { deadLetterSourceArn }) {
  if (!deadLetterSourceArn) return;
  const attributes = { DeadLetterQueueSourceArn: deadLetterSourceArn };
  Object.defineProperty(reply, "Attributes", {
    enumerable: true,
    get: () => attributes,
    set: (more) => Object.assign(attributes, more),
  });
}

const sqsStore = new SqsStore();
sqsStore.host = ""; // queue URLs then name the host that was asked: the proxy
await buildApp({ logger: false, stores: { sqsStore } }).listen({ host: "127.0.0.1", port: Number(process.argv[2]) });
