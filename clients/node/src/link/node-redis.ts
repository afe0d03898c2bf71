// node-redis: a client, a pool, a cluster and a sentinel.

import { addAbortListener, type EventEmitter, errorMonitor, once } from "node:events";
import slotOf from "cluster-key-slot";
import {
  type Address,
  type Arg,
  type Driver,
  ignore,
  type Listener,
  type Open,
  type Wire,
} from "./driver.js";

interface Common extends EventEmitter {
  isOpen: boolean;
  multi(): { get(key: string): unknown; addCommand(...args: unknown[]): unknown };
  sendCommand(...args: unknown[]): Promise<unknown>;
  connect(): Promise<unknown>;
  destroy(): unknown;
}

interface Client extends Common {
  isReady: boolean;
  options?: { socket?: object; keyPrefix?: Arg };
  duplicate(overrides: object): Client;
  withTypeMapping(mapping: object): Client;
  unref(): void;
}

interface Pool extends Common {
  totalClients: number;
  execute<T>(task: (client: Client) => T): Promise<T>;
}

interface Primary extends Address {
  address: string;
  client?: Client;
}

interface Cluster extends Common {
  masters: Primary[];
  slots: { master: Primary }[];
  nodeClient(node: Primary): Client | Promise<Client>;
  duplicate(overrides: object): Cluster;
}

interface Sentinel extends Common {
  isReady: boolean;
  getSentinelNode(): unknown;
  /** Since node-redis 6. */
  duplicate?(overrides: object): Sentinel;
}

export type NodeRedisClient = Client | Pool | Cluster | Sentinel;

const BUFFERS = { typeMapping: { ["$".charCodeAt(0)]: Buffer } };
const BLOCKING = { ...BUFFERS, timeout: undefined };

export function nodeRedis(client: NodeRedisClient): Driver {
  return {
    client,
    endEvent: "end",
    switchEvents: ["getSentinelNode" in client ? "topology-change" : "ready"],
    pipelines: true,
    together(sends) {
      for (const send of sends) send();
    },
    prefix: "options" in client ? client.options?.keyPrefix : hiddenPrefix(client),
    primary: undefined,
    isReady: () => client.isOpen,
    isClosed: () => !client.isOpen,
    ...byKind(client),
  };
}

function byKind(client: NodeRedisClient) {
  if ("masters" in client) return cluster(client);
  if ("getSentinelNode" in client) return sentinel(client);
  return "totalClients" in client ? pool(client) : single(client);
}

/**
 * A pool, a cluster and a sentinel don't show their options. So this drafts a transaction, which is
 * never sent, and sees what becomes of the empty key.
 */
function hiddenPrefix(client: Common): Arg | undefined {
  const draft = client.multi();
  let key: Arg | undefined;
  draft.addCommand = (...args) => {
    key = args.find(Array.isArray)?.[1];
  };
  draft.get("");
  if (key === undefined) throw new TypeError("Shield can't tell this client's keyPrefix");
  return key.length > 0 ? key : undefined;
}

/** Connects a client of our own, which lasts until `signal` aborts. */
async function connect(copy: Common, signal: AbortSignal, heard: Listener = ignore): Promise<void> {
  signal.throwIfAborted();
  copy.on("error", heard);
  const ready = copy.connect();
  const destroy = async () => void (await copy.destroy());
  addAbortListener(signal, () => {
    // A client that is destroyed while it connects can finish connecting all the same.
    for (const moment of [Promise.resolve(), ready]) moment.then(destroy).catch(ignore);
  });
  await ready;
}

async function wireLike(model: Client, signal: AbortSignal, address?: Address): Promise<Wire> {
  const copy = model.duplicate({
    ...(address && { url: undefined }),
    socket: {
      ...model.options?.socket,
      ...address,
      reconnectStrategy: false,
      socketTimeout: undefined,
    },
    clientSideCache: undefined,
    pingInterval: undefined,
  });
  copy.unref();
  await connect(copy, signal);
  return (command) => copy.sendCommand(command, BLOCKING);
}

/** Hears the client's errors until `signal` aborts, without counting as their handler. */
function overhear(client: Common, signal: AbortSignal, heard: Listener): void {
  const fromNode = ({ error }: { error: unknown }) => heard(error);
  client.on(errorMonitor, heard).on("client-error", fromNode);
  addAbortListener(signal, () => client.off(errorMonitor, heard).off("client-error", fromNode));
}

function single(client: Client) {
  const open: Open = (_, signal) => wireLike(client, signal);
  // The client merges each command's options into its own, which is slow if that adds a property.
  const view = client.withTypeMapping(BUFFERS.typeMapping);
  return {
    isConnected: () => client.isReady,
    send: (_, command) => view.sendCommand(command, BUFFERS),
    open,
    rehearse: open,
  } satisfies Partial<Driver>;
}

function pool(client: Pool) {
  let model: Client | undefined;
  const open: Open = async (_, signal) => {
    model ??= await client.execute((member) => member);
    return wireLike(model, signal);
  };
  return {
    isConnected: () => false,
    send: (_, command) =>
      client.execute((member) => {
        model = member;
        return member.sendCommand(command, BUFFERS);
      }),
    open,
    rehearse(key, signal, heard) {
      // A pool that has never connected has no member to copy.
      overhear(client, signal, heard);
      return open(key, signal);
    },
  } satisfies Partial<Driver>;
}

function cluster(client: Cluster) {
  const primaryOf = (key: Arg) => client.slots[slotOf(key)]?.master;
  const open: Open = async (key, signal) => {
    const node = primaryOf(key);
    if (!node) throw new Error("the cluster knows no primary for the key");
    return wireLike(node.client ?? (await client.nodeClient(node)), signal);
  };
  return {
    endEvent: "disconnect",
    nodes: {
      owners: async () => client.masters.map(({ host, port }) => ({ host, port })),
      // The client applies its `nodeAddressMap` itself, and doesn't show it.
      translate: (announced) => announced,
      async reach({ host, port }, signal) {
        if (!client.isOpen) throw new Error("the client is closed");
        const known = client.masters.find((node) => node.host === host && node.port === port);
        const model = known ?? client.masters.find((node) => node.client) ?? client.masters[0];
        if (!model) throw new Error("the cluster knows no primary");
        const node = model.client ?? (await client.nodeClient(model));
        if (!known) return wireLike(node, signal, { host, port });
        // A command that is still queued for a dead node is dropped when the attempt ends.
        return (command) => node.sendCommand(command, { ...BUFFERS, abortSignal: signal });
      },
    },
    primary: (slot) => client.slots[slot]?.master.address,
    isConnected: (key) => primaryOf(key)?.client?.isReady ?? false,
    send: async (key, command) => client.sendCommand(key, false, command, BUFFERS),
    open,
    async rehearse(key, signal, heard) {
      if (primaryOf(key)) return open(key, signal);
      const copy = client.duplicate({ minimizeConnections: true, clientSideCache: undefined });
      await connect(copy, signal, heard);
      return undefined;
    },
  } satisfies Partial<Driver>;
}

function sentinel(client: Sentinel) {
  // A command that was resent after a reconnection would hide the loss of the inbox.
  const lean = {
    masterPoolSize: 1,
    replicaPoolSize: 0,
    maxCommandRediscovers: 0,
    clientSideCache: undefined,
  };
  const open: Open = async (_, signal) => {
    const copy = client.duplicate?.(lean) as Sentinel;
    await connect(copy, signal);
    return (command) => copy.sendCommand(false, command, BLOCKING);
  };
  return {
    isConnected: () => client.isReady,
    send: (_, command) => client.sendCommand(false, command, BUFFERS),
    open: client.duplicate && open,
    async rehearse(_, signal, heard) {
      if (client.isOpen || !client.duplicate) {
        // A copy would retry for as long as the client does, which meets the same errors.
        overhear(client, signal, heard);
        await once(signal, "abort");
      } else {
        const oneTry = { ...lean, passthroughClientErrorEvents: true };
        await connect(client.duplicate(oneTry), signal, heard);
      }
      return undefined;
    },
  } satisfies Partial<Driver>;
}
