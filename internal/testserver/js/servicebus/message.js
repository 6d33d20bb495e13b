// Messages stay in their encoded form, because rhea's decoder loses AMQP types.
import rhea from 'rhea';
import { notAllowed, tooLarge } from './refusal.js';

const { types } = rhea;
const [HEADER, ANNOTATIONS, PROPERTIES, APPLICATION_PROPERTIES, DATA] = [0x70, 0x72, 0x73, 0x74, 0x75];
const NOTHING = Buffer.alloc(0);
const BROKER_ANNOTATIONS = /^x-opt-(sequence-number|enqueued-time|locked-until|message-state)$/;

export const MAX_SIZE = 256 * 1024;
const MAX_PROPERTIES_SIZE = 64 * 1024;
const MAX_ID_LENGTH = 128;

function* sections(bytes) {
  const reader = new types.Reader(bytes);
  while (reader.remaining()) {
    const start = reader.position;
    const { descriptor, value } = reader.read();
    yield { code: descriptor.value, value, bytes: bytes.subarray(start, reader.position) };
  }
}

function encode(...parts) {
  const writer = new types.Writer(Buffer.allocUnsafe(256));
  for (const [code, value] of parts) writer.write(types.described(types.wrap_ulong(code), value));
  return writer.toBuffer();
}

function* pairs(items) {
  for (let at = 0; at < items.length; at += 2) yield [items[at], items[at + 1]];
}

// unbatch returns the encoded messages inside a batch.
export function unbatch(bytes) {
  return [...sections(bytes)].filter(({ code }) => code === DATA).map(({ value }) => value);
}

// A Message is what its sender wrote. It never changes, so subscriptions share it.
export class Message {
  annotations = [];
  properties = encode([PROPERTIES, types.wrap_list([])]);
  applicationProperties = NOTHING;
  body = [];

  static parse(bytes) {
    if (bytes.length > MAX_SIZE) throw tooLarge('The message');
    const message = new Message();
    for (const section of sections(Buffer.from(bytes))) message.#read(section);
    if (message.applicationProperties.length > MAX_PROPERTIES_SIZE) throw tooLarge('The property section');
    if (message.id?.length > MAX_ID_LENGTH || message.sessionID?.length > MAX_ID_LENGTH) {
      throw notAllowed(`An ID is longer than ${MAX_ID_LENGTH} characters.`);
    }
    return message;
  }

  #read({ code, value, bytes }) {
    if (code === HEADER) {
      this.timeToLive = value[2]?.value || undefined;
    } else if (code === ANNOTATIONS) {
      for (const [key, item] of pairs(value)) {
        if (key.value === 'x-opt-scheduled-enqueue-time') this.scheduledAt = Number(item.value);
        if (!BROKER_ANNOTATIONS.test(key.value)) this.annotations.push(key, item);
      }
    } else if (code === PROPERTIES) {
      this.properties = bytes;
      this.id = value[0]?.value?.toString();
      this.sessionID = value[10]?.value ?? undefined;
    } else if (code === APPLICATION_PROPERTIES) {
      this.applicationProperties = bytes;
    } else if (code >= DATA) {
      this.body.push(bytes);
    }
  }

  // withProperties returns a copy with some application properties set.
  withProperties(changes) {
    const [section] = sections(this.applicationProperties);
    const kept = [...pairs(section?.value ?? [])].filter(([key]) => !Object.hasOwn(changes, key.value));
    const added = Object.entries(changes).map((pair) => pair.map((item) => types.wrap(item)));
    const applicationProperties = encode([APPLICATION_PROPERTIES, types.Map32([...kept, ...added].flat())]);
    return Object.assign(new Message(), this, { applicationProperties });
  }

  get propertiesFit() {
    return this.applicationProperties.length <= MAX_PROPERTIES_SIZE;
  }
}

// render encodes a queue's entry as a receiver sees it.
export function render({ message, sequence, enqueuedAt, deliveries, scheduled }, lockedUntil) {
  const none = types.wrap(null);
  const timeToLive = message.timeToLive ? types.wrap_uint(message.timeToLive) : none;
  const annotations = [
    ...message.annotations,
    types.wrap_symbol('x-opt-sequence-number'), types.wrap_long(sequence),
    types.wrap_symbol('x-opt-enqueued-time'), types.wrap_timestamp(enqueuedAt),
  ];
  if (lockedUntil) annotations.push(types.wrap_symbol('x-opt-locked-until'), types.wrap_timestamp(lockedUntil));
  if (scheduled) annotations.push(types.wrap_symbol('x-opt-message-state'), types.wrap_int(2));
  const head = encode(
    [HEADER, types.List32([types.wrap(true), none, timeToLive, none, types.wrap_uint(deliveries)])],
    [ANNOTATIONS, types.Map32(annotations)],
  );
  return Buffer.concat([head, message.properties, message.applicationProperties, ...message.body]);
}
