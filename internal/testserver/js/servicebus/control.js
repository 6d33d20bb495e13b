// What tests ask of the server: POST /$control/COMMAND with a JSON body.
import rhea from 'rhea';
import { Message } from './message.js';
import { createQueue, createSubscription, createTopic, family, find, remove } from './namespace.js';
import { attempt, detached } from './refusal.js';

const links = (path) => family(path).flatMap((entity) => [...entity.links]);

function compose({ ID, Body, Headers, Group }) {
  return Message.parse(rhea.message.encode({
    message_id: ID || undefined,
    group_id: Group || undefined,
    application_properties: Headers,
    body: rhea.message.data_section(Buffer.from(Body ?? '', 'base64')),
  }));
}

const commands = {
  queue({ path, spec }) {
    createQueue(path, spec);
  },
  topic({ path, spec, subscriptions = [] }) {
    createTopic(path, spec);
    for (const name of subscriptions) createSubscription(`${path}/subscriptions/${name}`, spec);
  },
  delete({ path }) {
    commands.dropLinks({ path });
    family(path).forEach(remove);
  },
  send({ path, messages }) {
    find(path.replace(/\/subscriptions\/[^/]+$/i, '')).send(messages.map(compose));
  },
  counts: ({ path }) => find(path).source.counts(),
  throttle({ path, operations = 0 }) {
    find(path).throttled = operations;
  },
  refuseSends({ path, condition }) {
    find(path).refusing = condition;
  },
  numberAsPartition({ path }) {
    for (const { source } of family(path)) source.lastSequence = 2 ** 48;
  },
  revokeLocks({ path }) {
    find(path).source.revokeLocks();
  },
  dropLinks({ path }) {
    for (const link of links(path)) link.peer.close(detached());
  },
  forgetLinks({ path }) {
    for (const link of links(path)) link.peer.forget();
  },
  dropConnections({ path }) {
    for (const link of links(path)) link.connection.socket.destroy();
  },
};

export function serveControl(request, path, body) {
  let result;
  const refusal = attempt(() => {
    result = commands[path.slice('$control/'.length)](JSON.parse(body));
  });
  return refusal ? [refusal.status, refusal.description] : [200, JSON.stringify(result ?? {})];
}
