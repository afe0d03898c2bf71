// Serves the shop from several processes, until SIGTERM.

import cluster from "node:cluster";
import { once } from "node:events";

if (cluster.isPrimary) {
  for (let count = 0; count < Number(process.env.WORKERS); count++) cluster.fork();
  process.once("SIGTERM", () => cluster.disconnect());
} else {
  const { app } = await import("./app.mjs");
  const { buildGuard, close } = await import("./catalogue.mjs");
  await buildGuard();
  const server = app.listen(Number(process.env.PORT), "127.0.0.1");
  server.keepAliveTimeout = 60_000;
  await once(server, "listening");
  console.log("ready");
  await once(cluster.worker, "disconnect");
  await close();
}
