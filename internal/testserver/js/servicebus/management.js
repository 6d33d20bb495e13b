// Requests to $cbs and to an entity's $management node.
import rhea from 'rhea';
import { Message, render } from './message.js';
import { find } from './namespace.js';
import { attempt, notAllowed } from './refusal.js';
import { demand, rightsOf } from './rights.js';

const { types } = rhea;
const [LONG, TIMESTAMP] = [0x81, 0x83];
const MAX_PEEK = 250;
const MAX_PEEK_BYTES = 256 * 1024;

const tokens = (body) => body['lock-tokens'].map((token) => token.toString('hex'));

// rhea leaves a long that is too large for a number as bytes.
const number = (long) => (Buffer.isBuffer(long) ? Number(long.readBigInt64BE()) : long);

const operations = {
  'com.microsoft:renew-lock': ['Listen', ({ source }, body) => ({
    expirations: types.wrap_array(tokens(body).map((token) => source.renew(token)), TIMESTAMP),
  })],

  'com.microsoft:renew-session-lock': ['Listen', ({ source }, body, properties) => ({
    expiration: new Date(source.renewSession(body['session-id'], properties['associated-link-name'])),
  })],

  'com.microsoft:update-disposition': ['Listen', ({ source }, body) => {
    const outcome = body['disposition-status'];
    if (outcome === 'defered') throw notAllowed('This server does not defer messages.');
    const properties = { ...body['properties-to-modify'] };
    if (outcome === 'suspended') {
      properties.DeadLetterReason = body['deadletter-reason'];
      properties.DeadLetterErrorDescription = body['deadletter-description'];
    }
    for (const token of tokens(body)) source.settle(token, outcome, properties);
    return {};
  }],

  'com.microsoft:peek-message': ['Listen', ({ source }, body) => {
    const messages = [];
    let size = 0;
    for (const entry of source.log.from(number(body['from-sequence-number']))) {
      if (messages.length >= Math.min(body['message-count'], MAX_PEEK) || size >= MAX_PEEK_BYTES) break;
      const message = render(entry);
      messages.push({ message });
      size += message.length;
    }
    return messages.length > 0 ? { messages } : undefined;
  }],

  'com.microsoft:schedule-message': ['Send', (entity, body) => ({
    'sequence-numbers': types.wrap_array(entity.send(body.messages.map(({ message }) => Message.parse(message))), LONG),
  })],
};

function perform(connection, address, { body, application_properties: properties }) {
  if (address === '$cbs') {
    connection.rights = rightsOf(body);
    find(decodeURIComponent(new URL(properties.name).pathname).slice(1));
    return {};
  }
  if (!operations[properties.operation]) throw notAllowed(`This server has no ${properties.operation}.`);
  const [right, operation] = operations[properties.operation];
  const entity = find(address);
  demand(connection.rights, right);
  entity.admit();
  return operation(entity, body, properties);
}

// respond returns the reply to a request.
export function respond(connection, address, request) {
  let body;
  const refusal = attempt(() => {
    body = perform(connection, address, request);
  });
  return {
    correlation_id: request.message_id,
    application_properties: {
      'status-code': types.wrap_int(refusal?.status ?? (body ? 200 : 204)),
      'status-description': refusal?.description ?? 'OK',
    },
    body,
  };
}
