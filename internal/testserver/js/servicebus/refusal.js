// A Refusal is the broker saying no. It carries both of its wire forms: a
// condition for links and a status for requests.
export class Refusal {
  constructor(status, condition, description) {
    Object.assign(this, { status, condition, description });
  }

  get error() {
    return { condition: this.condition, description: this.description };
  }
}

export const busy = () => new Refusal(503, 'com.microsoft:server-busy', 'The entity is being throttled.');
export const lockLost = () => new Refusal(410, 'com.microsoft:message-lock-lost', 'The lock supplied is invalid.');
export const sessionLockLost = () => new Refusal(410, 'com.microsoft:session-lock-lost', 'The session lock was lost.');
export const sessionTaken = () => new Refusal(410, 'com.microsoft:session-cannot-be-locked', 'The session is locked.');
export const timeout = () => new Refusal(408, 'com.microsoft:timeout', 'No session became available.');
export const detached = () => new Refusal(500, 'amqp:link:detach-forced', 'The link was detached.');
export const notFound = (path) => new Refusal(404, 'amqp:not-found', `The messaging entity '${path}' could not be found.`);
export const notAllowed = (why) => new Refusal(400, 'amqp:not-allowed', why);
export const tooLarge = (what) => new Refusal(403, 'amqp:link:message-size-exceeded', `${what} is too large.`);
export const closed = (condition) => new Refusal(403, condition, 'The entity takes no messages for now.');
export const unauthorized = (why) => new Refusal(401, 'amqp:unauthorized-access', why);

// attempt runs action and returns the Refusal it threw, if any.
export function attempt(action) {
  try {
    action();
    return undefined;
  } catch (thrown) {
    if (thrown instanceof Refusal) return thrown;
    throw thrown;
  }
}
