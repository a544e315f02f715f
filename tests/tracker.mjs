// Serves a plugin's file and one ticket on loopback, and prints its own address.

import { readFileSync } from "node:fs";
import { createServer } from "node:http";

const server = createServer((request, response) => {
  if (request.url === "/tickets.wasm") response.end(readFileSync(process.argv[2]));
  else if (request.headers.authorization !== "Bearer walnut") response.writeHead(401).end();
  else if (request.url === "/tickets/7") response.end(JSON.stringify({ title: "Mend the gate" }));
  else response.writeHead(404).end();
});
server.listen(0, "127.0.0.1", () => console.log(`http://127.0.0.1:${server.address().port}`));
