const fs = require("fs");
const http = require("http");
const zlib = require("zlib");

let bell;

function burn() {
  for (const end = Date.now() + 100; Date.now() < end; ) zlib.gzipSync(Buffer.alloc(400000));
}

function serve(request, reply) {
  if (request.url.startsWith("/downstream/")) {
    http.get(`http://127.0.0.1:${process.env.DOWNSTREAM}/`, (answer) => answer.pipe(reply));
    return;
  }
  if (request.url.startsWith("/bully/")) {
    bell = () => (burn(), setTimeout(() => reply.end("ok"), 50));
    return;
  }
  if (request.url.startsWith("/victim/")) {
    // The other request's callback runs straight after this one's read.
    setImmediate(bell);
    setTimeout(() => reply.end("ok"), 20);
    return;
  }
  if (request.url.startsWith("/burn/")) burn();
  reply.write("o");
  reply.end("k");
}

const [port, key] = process.argv.slice(2);
const pem = key && fs.readFileSync(key);
const server = pem ? require("https").createServer({ key: pem, cert: pem }, serve) : http.createServer(serve);
server.listen(Number(port), "127.0.0.1");
