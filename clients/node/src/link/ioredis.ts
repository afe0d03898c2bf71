// ioredis: `Redis`, which also serves Sentinel, and `Cluster`.

import { addAbortListener, type EventEmitter } from "node:events";
import type { Socket } from "node:net";
import slotOf from "cluster-key-slot";
import { messageOf } from "../errors.js";
import { type Address, type Arg, type Command, type Driver, ignore, type Wire } from "./driver.js";

type Method = (this: Common, ...args: Arg[]) => Promise<unknown>;

interface Common extends EventEmitter {
  status: string;
  /** A `Cluster` has none, and nor has a client that has never connected. */
  stream?: Socket;
  options: {
    keyPrefix?: Arg;
    host?: string;
    port?: number;
    enableReadyCheck?: boolean;
    enableAutoPipelining?: boolean;
  };
  callBuffer(): unknown;
  createBuiltinCommand(name: string): { buffer: Method };
  connect(): Promise<void>;
  disconnect(): void;
}

interface Redis extends Common {
  duplicate(overrides: object): Redis;
}

type NatMap = Record<string, Address> | ((address: string) => Address | null);

interface Cluster extends Common {
  options: Common["options"] & { natMap?: NatMap };
  slots: string[][];
  nodes(): Redis[];
  duplicate(nodes: [], overrides: object): Cluster;
}

export type IoClient = Redis | Cluster;

type Call = (target: Common, command: Command) => Promise<unknown>;

/** The failures after which a `Cluster` looks for another node. */
const ELSEWHERE = /^(MOVED |ASK |TRYAGAIN |CLUSTERDOWN |Connection is closed)/;

export function ioredis(client: IoClient): Driver {
  const write = caller(client);
  /** The sockets whose writes are held back, while `together` runs. */
  let corked: Set<Socket> | undefined;
  const call: Call = (target, command) => {
    const { stream } = target;
    if (corked && stream && !corked.has(stream)) {
      corked.add(stream);
      stream.cork();
    }
    return write(target, command);
  };
  return {
    client,
    endEvent: "end",
    switchEvents: ["ready", "select"],
    pipelines: client.options.enableAutoPipelining ?? false,
    together(sends) {
      const streams = new Set<Socket>();
      corked = streams;
      for (const send of sends) send();
      corked = undefined;
      for (const stream of streams) stream.uncork();
    },
    prefix: client.options.keyPrefix,
    isReady: () => client.status === "ready",
    isClosed: () => client.status === "end",
    ...("nodes" in client ? cluster(client, call) : single(client, call)),
  };
}

/** Not `callBuffer`, which loses the command's name under auto-pipelining in ioredis 5. */
function caller(client: Common): Call {
  const methods = new Map<string, Method>();
  return (target, command) => {
    let method = methods.get(command[0]);
    if (!method) {
      // ioredis lowers the name several times a command, which costs less if it is lower already.
      method = client.createBuiltinCommand(command[0].toLowerCase()).buffer;
      methods.set(command[0], method);
    }
    return method.apply(target, command.slice(1));
  };
}

function wireLike(model: Redis, call: Call, signal: AbortSignal, address?: Address): Wire {
  const copy = model.duplicate({
    ...address,
    enableOfflineQueue: true,
    retryStrategy: null,
    sentinelRetryStrategy: null,
    reconnectOnError: null,
    failoverDetector: false,
    commandTimeout: undefined,
    socketTimeout: undefined,
    disconnectTimeout: 0,
  });
  copy.on("error", ignore).on("connect", () => copy.stream?.unref());
  addAbortListener(signal, () => copy.disconnect());
  return (command) => call(copy, command);
}

function single(client: Redis, call: Call) {
  const open = async (_: Arg, signal: AbortSignal) => wireLike(client, call, signal);
  return {
    primary: undefined,
    // With no handshake to make, it is also ready on a connection that has never answered.
    isConnected: () => client.status === "ready" && !!client.stream?.bytesRead,
    send: (_, command) => call(client, command),
    open,
    rehearse: open,
  } satisfies Partial<Driver>;
}

/**
 * A `Cluster` would send a module's command to a random node, so commands go to its connection to
 * the right one. Only when that fails does the `Cluster` get them: it follows the redirects, and
 * corrects its table of slots.
 */
function cluster(client: Cluster, call: Call) {
  const primary = (slot: number) => client.slots[slot]?.[0];
  let nodes = new Map<string | undefined, Redis>();
  let connecting: Promise<void> | undefined;

  function nodeOf(key: Arg): Redis | undefined {
    const address = primary(slotOf(key));
    const known = nodes.get(address);
    if (known?.status === "ready") return known;
    nodes = new Map(client.nodes().map((n) => [`${n.options.host}:${n.options.port}`, n]));
    return nodes.get(address);
  }

  function route(key: Arg, command: Command): Promise<unknown> {
    const node = nodeOf(key);
    if (!node) return call(client, command);
    return call(node, command).catch((error) => {
      if (ELSEWHERE.test(messageOf(error))) return call(client, command);
      throw error;
    });
  }

  /** The PING starts a lazy client, and fails when and how a queued command would. */
  function connected(): Promise<void> {
    let ready = ignore;
    return new Promise<void>((resolve, reject) => {
      ready = resolve;
      client.on("ready", ready);
      call(client, ["PING"]).then(ready, reject);
    }).finally(() => {
      client.off("ready", ready);
      connecting = undefined;
    });
  }

  return {
    primary,
    nodes: {
      async owners() {
        if (client.status !== "ready") connecting ??= connected();
        await connecting;
        const names = new Set<string>();
        for (const owners of client.slots) if (owners?.[0]) names.add(owners[0]);
        return [...names].map((name) => {
          const colon = name.lastIndexOf(":");
          return { host: name.slice(0, colon), port: Number(name.slice(colon + 1)) };
        });
      },
      translate(announced) {
        const { natMap } = client.options;
        const name = `${announced.host}:${announced.port}`;
        return (typeof natMap === "function" ? natMap(name) : natMap?.[name]) ?? announced;
      },
      async reach({ host, port }, signal) {
        const all = client.nodes();
        const node = all.find(({ options }) => options.host === host && options.port === port);
        if (node) return (command) => call(node, command);
        if (!all[0]) throw new Error("the cluster has no connection to any node");
        return wireLike(all[0], call, signal, { host, port });
      },
    },
    isConnected: (key) => client.status === "ready" && nodeOf(key)?.status === "ready",
    send(key, command) {
      if (client.status === "ready" && !connecting) return route(key, command);
      connecting ??= connected();
      return connecting.then(() => route(key, command));
    },
    async open(key, signal) {
      const node = nodeOf(key);
      if (!node) throw new Error("the cluster has no connection to the key's primary");
      return wireLike(node, call, signal);
    },
    async rehearse(key, signal, heard) {
      if (client.status === "ready") {
        const node = nodeOf(key);
        return node && wireLike(node, call, signal);
      }
      // The ready check hides why it failed, so its command is sent here.
      const copy = client.duplicate([], {
        lazyConnect: true,
        clusterRetryStrategy: null,
        enableReadyCheck: false,
      });
      copy.on("error", ignore).on("node error", heard);
      addAbortListener(signal, () => copy.disconnect());
      await copy.connect();
      if (client.options.enableReadyCheck) await call(copy, ["CLUSTER", "INFO"]);
      return undefined;
    },
  } satisfies Partial<Driver>;
}
