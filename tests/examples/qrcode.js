// sandpit run --dep qrcode --out DIR tests/examples/qrcode.js
import QRCode from 'qrcode';

const text = 'Hello from a sandbox';
await QRCode.toFile('qrcode.png', text, { width: 320 });
console.log(`Node ${process.versions.node} drew "${text}" as qrcode.png`);
