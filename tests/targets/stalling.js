// A line names a way to take 150 ms, and is answered with "START END".
const { execSync } = require("child_process");
const now = () => BigInt(Date.now()) * 1000000n;

const server = require("net").createServer((socket) =>
  socket.on("data", (line) => {
    const start = now();
    const answer = () => socket.write(`${start} ${now()}\n`);
    if (line == "block\n") {
      execSync("sleep 0.15");
      answer();
    } else {
      setTimeout(answer, 150);
    }
  }),
);
server.listen(0, "127.0.0.1", () => console.log(server.address().port));
