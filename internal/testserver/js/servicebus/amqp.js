// The AMQP side: connections, and what each kind of link is attached to.
import rhea from 'rhea';
import { Consumer } from './consumer.js';
import { respond } from './management.js';
import { MAX_SIZE, Message, unbatch } from './message.js';
import { find } from './namespace.js';
import { attempt, notAllowed } from './refusal.js';
import { demand } from './rights.js';
import { answer, decode, gatherWrites, mirror, refuseAttach } from './wire.js';

const BATCH_FORMAT = 0x80013700;
const container = rhea.create_container({ autoaccept: false });
container.sasl_server_mechanisms.enable_anonymous();

const isNode = (address) => address === '$cbs' || address.endsWith('/$management');

// A link to an entity has a peer, with close(refusal) and forget().
function join(link, entity, peer) {
  link.entity = entity;
  link.peer = peer;
  entity.links.add(link);
}

function leave(link) {
  link.peer?.forget();
  link.entity?.links.delete(link);
}

function attachConsumer(link) {
  const entity = find(link.source.address);
  demand(link.connection.rights, 'Listen');
  if (!entity.source) throw notAllowed('Cannot receive from a topic.');
  if (link.snd_settle_mode === 1) throw notAllowed('This server offers only peek-lock.');
  join(link, entity, new Consumer(link, entity));
}

function attachProducer(link) {
  const entity = find(link.target.address);
  demand(link.connection.rights, 'Send');
  if (!entity.targets) throw notAllowed(`'${entity.path}' takes no sends.`);
  join(link, entity, { close: (refusal) => link.close(refusal.error), forget() {} });
}

function attach(link, address, attachToEntity) {
  mirror(link, isNode(address) ? undefined : MAX_SIZE);
  const refusal = isNode(address) ? undefined : attempt(() => attachToEntity(link));
  if (refusal) refuseAttach(link, refusal);
}

container.on('sender_open', ({ sender }) => attach(sender, sender.source.address, attachConsumer));
container.on('receiver_open', ({ receiver }) => attach(receiver, receiver.target.address, attachProducer));
container.on('sender_close', ({ sender }) => leave(sender));
container.on('receiver_close', ({ receiver }) => leave(receiver));
container.on('session_close', ({ session }) => session.each_link(leave));
container.on('disconnected', () => {}); // the socket's close event covers it
container.on('error', (error) => console.error(error));

container.on('message', ({ message: bytes, delivery, receiver: link, session, connection }) => {
  delivery.settled = true;
  if (!link.is_open()) return;
  if (link.entity) {
    answer(link, delivery.id, attempt(() => {
      link.entity.admit();
      link.entity.send((delivery.format === BATCH_FORMAT ? unbatch(bytes) : [bytes]).map(Message.parse));
    }));
  } else {
    const request = decode(bytes);
    answer(link, delivery.id);
    session.find_sender(({ target }) => target.address === request.reply_to)
      ?.send(respond(connection, link.target.address, request));
  }
  connection._register(); // lets rhea reopen the session's window
});

export function serveAMQP(socket) {
  gatherWrites(socket);
  const connection = container.create_connection({ max_frame_size: 65536 });
  connection.rights = [];
  connection.accept(socket);
  socket.on('close', () => {
    connection.each_link(leave);
    clearTimeout(connection.heartbeat_out);
  });
}
