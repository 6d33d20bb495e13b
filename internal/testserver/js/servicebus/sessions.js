// A SessionQueue gives each session to one consumer at a time, under one lock.
import { Heap } from './collections.js';
import { Queue } from './queue.js';
import { notAllowed, sessionLockLost, sessionTaken, timeout } from './refusal.js';

export class SessionQueue extends Queue {
  #sessions = new Map(); // by ID
  #owned = new Set();
  #free = new Heap(); // by each session's oldest message; may hold stale items
  #waiting = new Map(); // consumers that want any session, with their timers

  check(message) {
    if (message.sessionID === undefined) throw notAllowed('The SessionId was not set on a message.');
  }

  #session(id) {
    if (!this.#sessions.has(id)) this.#sessions.set(id, { id, ready: new Heap() });
    return this.#sessions.get(id);
  }

  offer(entry) {
    const session = this.#session(entry.message.sessionID);
    session.ready.push(entry);
    if (!session.owner && session.ready.first === entry) this.#free.push({ sequence: entry.sequence, session });
    this.wake();
  }

  attach(consumer) {
    if (!consumer.wantsSession) {
      throw notAllowed('It is not possible for an entity that requires sessions to create a non-sessionful message receiver.');
    }
    if (consumer.sessionID === undefined) {
      this.#waiting.set(consumer, setTimeout(() => consumer.close(timeout()), consumer.patience));
      this.wake();
      return;
    }
    const session = this.#session(consumer.sessionID);
    if (session.owner) throw sessionTaken();
    this.#grant(session, consumer);
  }

  detach(consumer) {
    this.#stopWaiting(consumer);
    this.consumers.delete(consumer);
    if (consumer.session) this.#takeBack(consumer.session, 'released');
  }

  #stopWaiting(consumer) {
    clearTimeout(this.#waiting.get(consumer));
    this.#waiting.delete(consumer);
  }

  #grant(session, consumer) {
    this.#stopWaiting(consumer);
    this.consumers.add(consumer);
    this.#owned.add(session);
    session.owner = consumer;
    consumer.session = session;
    consumer.open({ sessionID: session.id, lockedUntil: this.#lock(session) });
  }

  // An expired session's link stays attached and is told nothing, which is the
  // harder case for a client.
  #lock(session) {
    session.lockedUntil = Date.now() + this.spec.lock;
    clearTimeout(session.timer);
    session.timer = setTimeout(() => this.#takeBack(session, 'abandoned'), this.spec.lock);
    return session.lockedUntil;
  }

  #takeBack(session, outcome) {
    const { owner } = session;
    clearTimeout(session.timer);
    for (const lock of owner.locks) this.unlock(lock, outcome);
    this.#owned.delete(session);
    owner.session = session.owner = undefined;
    if (session.ready.first) this.#free.push({ sequence: session.ready.first.sequence, session });
    else this.#sessions.delete(session.id);
    this.wake();
  }

  dispatch() {
    while (this.#waiting.size > 0 && this.#free.first) {
      const { session, sequence } = this.#free.pop();
      const [consumer] = this.#waiting.keys();
      if (!session.owner && session.ready.first?.sequence === sequence) this.#grant(session, consumer);
    }
    for (const { ready, owner } of this.#owned) {
      while (ready.first && owner.hasCredit) this.deliver(ready.pop(), owner);
    }
  }

  startLock(lock) {
    return lock.consumer.session.lockedUntil;
  }

  findLock(token) {
    if (!this.locks.has(token)) throw sessionLockLost();
    return this.locks.get(token);
  }

  renew() {
    throw notAllowed('A message in a session has no lock of its own.');
  }

  renewSession(id, linkName) {
    const session = this.#sessions.get(id);
    if (!session?.owner || session.owner.name !== linkName) throw sessionLockLost();
    this.totals.renewals++;
    return this.#lock(session);
  }

  revokeLocks() {
    for (const session of this.#owned) this.#takeBack(session, 'abandoned');
  }

  counts() {
    return { ...super.counts(), sessions: this.#owned.size };
  }
}
