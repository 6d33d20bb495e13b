// A Service Bus for tests: this project's own reading of Azure's documentation.
// Usage: node main.js PORT. One loopback port serves AMQP and HTTP.
import http from 'node:http';
import net from 'node:net';
import { serveAdmin } from './admin.js';
import { serveAMQP } from './amqp.js';
import { serveControl } from './control.js';

const web = http.createServer(async (request, response) => {
  const chunks = [];
  for await (const chunk of request) chunks.push(chunk);
  const path = decodeURIComponent(new URL(request.url, 'http://localhost').pathname).slice(1);
  const serve = path.startsWith('$control/') ? serveControl : serveAdmin;
  const [status, body] = serve(request, path, Buffer.concat(chunks).toString());
  response.writeHead(status).end(body);
});

net.createServer({ noDelay: true }, (socket) => {
  socket.on('error', () => socket.destroy());
  socket.once('data', (first) => {
    socket.pause();
    socket.unshift(first);
    if (first[0] === 'AMQP'.charCodeAt(0)) serveAMQP(socket);
    else web.emit('connection', socket);
    socket.resume();
  });
}).listen(Number(process.argv[2]), '127.0.0.1');
