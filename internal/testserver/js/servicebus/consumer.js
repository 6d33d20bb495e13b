// A Consumer is a client's peek-lock link to a queue.
import rhea from 'rhea';
import { render } from './message.js';
import { attempt, notAllowed } from './refusal.js';
import { answer, holdAttach, onDisposition, refuseAttach } from './wire.js';

const { types } = rhea;
const SESSION_FILTER = 'com.microsoft:session-filter';
const SESSION_FILTER_CODE = 0x137000000c;
const OUTCOMES = { accepted: 'completed', modified: 'abandoned', released: 'released', rejected: 'suspended' };

// A delivery tag is the lock token in .NET's byte order for a GUID.
function deliveryTag(token) {
  const tag = Buffer.from(token, 'hex');
  tag.subarray(0, 4).reverse();
  tag.subarray(4, 8).swap16();
  return tag;
}

function dotNetTicks(milliseconds) {
  const ticks = Buffer.alloc(8);
  ticks.writeBigInt64BE(BigInt(milliseconds) * 10_000n + 621_355_968_000_000_000n);
  return types.wrap_long(ticks);
}

export class Consumer {
  locks = new Set();
  #link;
  #entity;
  #sendAttach;
  #tokens = new Map(); // by delivery ID
  #sent = 0;

  constructor(link, entity) {
    const filter = link.source.filter ?? {};
    this.#link = link;
    this.#entity = entity;
    this.name = link.name;
    this.wantsSession = SESSION_FILTER in filter;
    this.sessionID = types.unwrap(filter[SESSION_FILTER]) ?? undefined;
    this.patience = link.properties?.['com.microsoft:timeout'] ?? 60_000;
    this.#sendAttach = holdAttach(link);
    onDisposition(link, (id, state) => this.#settle(id, state));
    link.on('sendable', () => entity.source.wake());
    const refusal = attempt(() => entity.source.attach(this));
    if (refusal) this.close(refusal);
  }

  open({ sessionID, lockedUntil } = {}) {
    const link = this.#link;
    if (lockedUntil) {
      const filter = { [SESSION_FILTER]: types.wrap_described(sessionID, SESSION_FILTER_CODE) };
      link.set_source({ address: link.source.address, filter });
      link.local.attach.properties = { 'com.microsoft:locked-until-utc': dotNetTicks(lockedUntil) };
    }
    this.#sendAttach();
    this.#sendAttach = undefined;
  }

  // close detaches the link with an error.
  close(refusal) {
    this.forget();
    if (!this.#sendAttach) {
      this.#link.close(refusal.error);
      return;
    }
    this.#sendAttach();
    this.#sendAttach = undefined;
    refuseAttach(this.#link, refusal);
  }

  // forget stops serving the link, without telling the client.
  forget() {
    this.#entity.source.detach(this);
  }

  // rhea spends credit only when it writes, so what it has queued counts too.
  get hasCredit() {
    const link = this.#link;
    return link.sendable() && link.credit > this.#sent - link.delivery_count;
  }

  send({ token, entry }, lockedUntil) {
    this.#sent++;
    this.#tokens.set(this.#link.send(render(entry, lockedUntil), deliveryTag(token), 0).id, token);
  }

  #settle(id, state) {
    const token = this.#tokens.get(id);
    this.#tokens.delete(id);
    if (!this.#link.is_open()) return;
    const outcome = OUTCOMES[state.constructor.composite_type];
    answer(this.#link, id, attempt(() => {
      if (state.undeliverable_here) throw notAllowed('This server does not defer messages.');
      if (outcome !== 'released') this.#entity.admit();
      this.#entity.source.settle(token, outcome, state.error?.info ?? state.message_annotations);
    }));
  }
}
