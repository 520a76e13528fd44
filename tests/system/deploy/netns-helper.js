// Runs in a simulated host's network namespace, and exchanges listening sockets with
// simulated-host.js.

import net from 'node:net';

process.on('disconnect', () => process.exit());
process.on('message', (port, outerServer) => {
    if (!outerServer) {
        const server = net.createServer();
        server.listen(port, () => process.send(port, server, () => server.close()));
        return;
    }
    outerServer.on('connection', (client) => {
        const server = net.connect(port, '127.0.0.1');
        client.on('error', () => server.destroy()).pipe(server);
        server.on('error', () => client.destroy()).pipe(client);
    });
    process.send(port);
});
