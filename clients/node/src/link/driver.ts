// What the shield needs from a client library.

import type { EventEmitter } from "node:events";

export type Arg = string | Buffer;
export type Command = [name: string, ...args: Arg[]];

/**
 * Sends on one connection of our own, which has no timeouts, never reconnects, and keeps the process
 * alive no longer than the user's client does.
 */
export type Wire = (command: Command) => Promise<unknown>;

/** Connects to the key's primary with the client's settings, until `signal` aborts. */
export type Open = (key: Arg, signal: AbortSignal) => Promise<Wire>;

export interface Address {
  host: string;
  port: number;
}

/** A cluster's nodes, for a command that has no key. */
export interface Nodes {
  /** The primaries that own slots, as far as the client knows. */
  owners(): Promise<Address[]>;
  /** Where the client would find a node that the cluster announces at this address. */
  translate(announced: Address): Address;
  /** The client's connection to the node, or else one of our own that lasts until `signal` aborts. */
  reach(address: Address, signal: AbortSignal): Promise<Wire>;
}

export interface Driver {
  readonly client: Pick<EventEmitter, "on" | "off">;
  /** The event by which the client says that it was closed for good. */
  readonly endEvent: string;
  /** The events by which it says that it may have gone over to another primary or database. */
  readonly switchEvents: string[];
  /** Whether the client itself holds a turn's commands back, to write them when the turn ends. */
  readonly pipelines: boolean;
  /** The client's `keyPrefix`. Neither library applies it to a module's commands. */
  readonly prefix: Arg | undefined;
  /** The primary of a slot. Only a cluster has this. */
  readonly primary: ((slot: number) => string | undefined) | undefined;
  /** Only a cluster has this. */
  readonly nodes?: Nodes;
  /** Unless this kind of client can't make connections of our own. */
  readonly open: Open | undefined;
  /** Whether connections of our own may be opened. */
  isReady(): boolean;
  isClosed(): boolean;
  /** Whether the client is known to have got through its handshake with the key's primary. */
  isConnected(key: Arg): boolean;
  /** Sends through the user's client, to the key's primary. Bulk strings come back as Buffers. */
  send(key: Arg, command: Command): Promise<unknown>;
  /** Runs each, and puts what they send on one connection in one write. */
  together(sends: (() => void)[]): void;
  /**
   * Finds out what the client meets when it connects, and passes each error to `heard`.
   * Resolves to a connection if it made one.
   */
  rehearse(key: Arg, signal: AbortSignal, heard: Listener): Promise<Wire | undefined>;
}

export type Listener = (error: unknown) => void;

export const ignore = () => {};
