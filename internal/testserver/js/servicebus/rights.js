// Logins. A key's name lists its rights, such as "Listen" or "Listen-Send".
import { createHmac } from 'node:crypto';
import { unauthorized } from './refusal.js';

const KEY = 'test-key';

// rightsOf checks a shared access signature, or a stand-in for an Entra ID
// token of the form "entra:RIGHTS".
export function rightsOf(token = '') {
  if (token.startsWith('entra:')) return token.slice('entra:'.length).split('-');
  const field = (name) => token.match(new RegExp(`[ &]${name}=([^&]*)`))?.[1] ?? '';
  const signature = createHmac('sha256', KEY).update(`${field('sr')}\n${field('se')}`).digest('base64');
  if (decodeURIComponent(field('sig')) !== signature) {
    throw unauthorized('InvalidSignature: The token has an invalid signature.');
  }
  return field('skn').split('-');
}

export function demand(rights, right) {
  if (!rights.includes(right) && !rights.includes('Manage')) {
    throw unauthorized(`Unauthorized access. '${right}' claim(s) are required to perform this operation.`);
  }
}
