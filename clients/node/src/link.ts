// What differs between ioredis and node-redis, and between their kinds of client.
//
// Neither knows where the keys of a module's command are, so neither would apply `keyPrefix` to
// them, and ioredis would send them to a random node. Neither library is imported: the user has
// only one, and its version is theirs.

import type { EventEmitter } from "node:events";
import slotOf from "cluster-key-slot";

export type Arg = string | Buffer;
export type Command = [name: string, ...args: Arg[]];

/** An ioredis `Redis` or `Cluster`, or a node-redis client, pool, cluster or sentinel. */
export interface RedisClient {
  sendCommand(...args: never[]): unknown;
}

export interface Connection {
  /** `key` has its prefix. Bulk strings come back as Buffers. */
  send(key: Arg, command: Command): Promise<unknown>;
  close(): void;
}

export interface Link {
  readonly client: Pick<EventEmitter, "on" | "off">;
  /** The event by which the client says that it was closed for good. */
  readonly endEvent: string;
  /** False once the client is closed, and while its selected database is in doubt. */
  isReady(): boolean;
  readonly prefix: Arg | undefined;
  /** How long the client's sockets may stay silent, in milliseconds. */
  readonly socketTimeout: number;
  /** The primary of a slot. Only a cluster has this. */
  readonly primary: ((slot: number) => string | undefined) | undefined;
  send: Connection["send"];
  /** A new client with the same settings and selected database, unless this kind can't make one. */
  readonly duplicate: (() => Connection) | undefined;
}

interface Timeouts {
  commandTimeout?: number;
  socketTimeout?: number;
}

interface IoCommand {
  getSlot(): number;
}

interface IoRedis extends EventEmitter {
  isCluster: boolean;
  status: string;
  condition?: { select: number } | null;
  select(db: number): Promise<unknown>;
  options: Timeouts & { keyPrefix?: Arg; redisOptions?: Timeouts };
  slots: string[][];
  callBuffer(this: unknown, name: string): object;
  sendCommand(command: IoCommand): Promise<unknown>;
  duplicate(...overrides: unknown[]): IoRedis;
  disconnect(): void;
}

interface NodeRedis extends EventEmitter {
  _keyPrefix?: Arg;
  isOpen: boolean;
  select(db: number): Promise<unknown>;
  options?: { socket?: Timeouts; database?: number };
  _options?: { defaults?: { socket?: Timeouts } };
  slots?: { master: { address: string } }[];
  sendCommand(...args: unknown[]): Promise<unknown>;
  duplicate?(overrides: object): NodeRedis;
  connect(): Promise<unknown>;
  destroy(): unknown;
}

const ignore = () => {};

export function linkTo(client: RedisClient): Link {
  if (typeof client?.sendCommand !== "function") {
    throw new TypeError("Shield takes an ioredis or node-redis client");
  }
  return "callBuffer" in client ? ioredis(client as IoRedis) : nodeRedis(client as NodeRedis);
}

function ioredis(client: IoRedis): Link {
  // A stand-in for the client receives a command, which yields this copy of ioredis's class.
  const sample = client.callBuffer.call({ options: {}, sendCommand: (c: object) => c }, "ping");
  const IoCommand = sample.constructor as new (name: string, args: Arg[]) => IoCommand;
  const sender = (target: IoRedis): Connection["send"] => {
    return (key, command) => {
      const made = new IoCommand(command[0], command.slice(1));
      if (target.isCluster) made.getSlot = () => slotOf(key);
      return target.sendCommand(made);
    };
  };
  const timeouts = (client.isCluster ? client.options.redisOptions : client.options) ?? {};
  return {
    client,
    endEvent: "end",
    isReady: () => client.status === "ready",
    prefix: client.options.keyPrefix,
    socketTimeout: Math.min(
      timeouts.commandTimeout || Infinity,
      timeouts.socketTimeout || Infinity,
    ),
    primary: client.isCluster ? (slot) => client.slots[slot]?.[0] : undefined,
    send: sender(client),
    duplicate() {
      const copy = client.isCluster
        ? client.duplicate([], { enableOfflineQueue: true, clusterRetryStrategy: null })
        : client.duplicate({ enableOfflineQueue: true, retryStrategy: null });
      copy.on("error", ignore);
      const send = sender(copy);
      return {
        async send(key, command) {
          if (client.condition?.select !== copy.condition?.select) {
            await copy.select(client.condition?.select ?? 0);
          }
          return send(key, command);
        },
        close: () => copy.disconnect(),
      };
    },
  };
}

function nodeRedis(client: NodeRedis): Link {
  const kind =
    "masters" in client ? "cluster" : "getSentinelNode" in client ? "sentinel" : "single";
  const blobsAsBuffers = { typeMapping: { ["$".charCodeAt(0)]: Buffer } };
  const sender = (target: NodeRedis, options: object): Connection["send"] => {
    if (kind === "cluster")
      return (key, command) => target.sendCommand(key, false, command, options);
    if (kind === "sentinel") return (_, command) => target.sendCommand(false, command, options);
    return (_, command) => target.sendCommand(command, options);
  };
  const socket = client.options?.socket ?? client._options?.defaults?.socket;
  const lean =
    kind === "single"
      ? { socket: { ...socket, reconnectStrategy: false } }
      : { minimizeConnections: true, masterPoolSize: 1, replicaPoolSize: 0 };
  const duplicate = (): Connection => {
    const copy = client.duplicate?.({ ...lean, clientSideCache: undefined }) as NodeRedis;
    copy.on("error", ignore);
    const ready = copy.connect();
    const send = sender(copy, { ...blobsAsBuffers, timeout: undefined });
    const destroy = async () => void (await copy.destroy());
    let selected = client.options?.database ?? 0;
    return {
      async send(key, command) {
        await ready;
        if (kind === "single") {
          // The client keeps what it has selected private, so the server is asked.
          const db = Number(
            / db=(\d+)/.exec(`${await client.sendCommand(["CLIENT", "INFO"])}`)?.[1],
          );
          if (db !== selected) await copy.select(db);
          selected = db;
        }
        return send(key, command);
      },
      close() {
        // A client that is destroyed while it connects can finish connecting all the same.
        for (const moment of [Promise.resolve(), ready]) moment.then(destroy).catch(ignore);
      },
    };
  };
  return {
    client,
    endEvent: kind === "cluster" ? "disconnect" : "end",
    isReady: () => client.isOpen,
    prefix: client._keyPrefix,
    socketTimeout: socket?.socketTimeout || Infinity,
    primary: kind === "cluster" ? (slot) => client.slots?.[slot]?.master.address : undefined,
    send: sender(client, blobsAsBuffers),
    duplicate: client.duplicate && duplicate,
  };
}
