import { inspect } from "node:util";

/** The base of every error of this package. */
export class ShieldError extends Error {
  override name = "ShieldError";
}

/** The call's `timeout` passed before there was a value. */
export class ShieldTimeoutError extends ShieldError {
  override name = "ShieldTimeoutError";
}

/** Another caller's load of the key just failed, and there is nothing to serve. */
export class OriginFailedError extends ShieldError {
  override name = "OriginFailedError";
}

/** The limit on concurrent loads has no room for this call before its `timeout`. */
export class LimitFullError extends ShieldError {
  override name = "LimitFullError";
}

/** Redis could not carry out a command that has no fallback, such as an invalidation. */
export class UnavailableError extends ShieldError {
  override name = "UnavailableError";
}

/** The server has not loaded the Cacheshield module. */
export class ModuleMissingError extends ShieldError {
  override name = "ModuleMissingError";
}

/** A loader asked for a key that it is itself loading. */
export class RecursiveLoadError extends ShieldError {
  override name = "RecursiveLoadError";
}

/** A key as messages show it. */
export const quoted = JSON.stringify;

/** The text of whatever was thrown. */
export const messageOf = (error: unknown): string => (error as Error)?.message ?? inspect(error);

export function originFailed(key: string, backoff: number): OriginFailedError {
  return new OriginFailedError(
    `the last load of ${quoted(key)} failed; the next is in ${backoff} ms`,
  );
}
