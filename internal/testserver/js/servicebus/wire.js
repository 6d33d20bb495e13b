// Where the server reaches into rhea, whose version is pinned.
import rhea from 'rhea';
import frames from 'rhea/lib/frames.js';

// decode is rhea's decoder. Links get the encoded bytes in its place.
export const { decode } = rhea.message;
rhea.message.decode = (bytes) => bytes;

// answer settles a delivery in a frame of its own. rhea would merge
// neighbours with different outcomes, so that a refusal could read as success.
export function answer(link, id, refusal) {
  const state = refusal ? rhea.message.rejected({ error: refusal.error }) : rhea.message.accepted();
  link.session.output(frames.disposition({ role: link.is_receiver(), first: id, settled: true, state: state.described() }));
}

// onDisposition takes over the deliveries of a link that is alone in its
// session. rhea's own ring of them stalls behind one that stays unsettled.
export function onDisposition(link, handle) {
  const { outgoing } = link.session;
  const drop = outgoing.deliveries.pop_if.bind(outgoing.deliveries);
  outgoing.deliveries.pop_if = () => drop(({ id }) => id < outgoing.next_pending_delivery);
  outgoing.on_disposition = ({ first, last, state }) => {
    for (let id = first; id <= (last ?? first); id++) handle(id, rhea.message.unwrap_outcome(state));
  };
}

// holdAttach delays the reply to an attach, and returns what sends it.
export function holdAttach(link) {
  link.state.open_requests = 0;
  return () => {
    link.state.open_requests = 1;
    link.connection._register();
  };
}

// mirror agrees to the terms that the client attached with.
export function mirror(link, maxMessageSize) {
  link.set_source({ address: link.source?.address });
  link.set_target({ address: link.target?.address });
  Object.assign(link.local.attach, {
    snd_settle_mode: link.snd_settle_mode,
    rcv_settle_mode: link.rcv_settle_mode,
    max_message_size: maxMessageSize,
  });
}

// refuseAttach replies with no terminus, which tells the client to expect an error.
export function refuseAttach(link, refusal) {
  link.local.attach.source = link.local.attach.target = undefined;
  link.close(refusal.error);
}

// gatherWrites makes one system call for all the frames of a turn.
export function gatherWrites(socket) {
  const write = socket.write.bind(socket);
  socket.write = (bytes) => {
    if (!socket.writableCorked) {
      socket.cork();
      setImmediate(() => socket.uncork());
    }
    return write(bytes);
  };
}
