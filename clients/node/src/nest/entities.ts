// class-transformer's decorators, such as @Exclude, follow a class, which a hit no longer has.

import { isDeepStrictEqual } from "node:util";
import { asHit } from "../cache-manager/keyv.js";
import { isPlain } from "../codec.js";
import { onceTo } from "../events.js";
import { mustBe } from "../policy.js";

export interface Transformer {
  classToPlain(data: unknown): unknown;
}

/** An application without class-transformer has none of its decorators. */
function installed(): Transformer | undefined {
  try {
    return require("class-transformer");
  } catch (error) {
    if ((error as { code?: string }).code === "MODULE_NOT_FOUND") return undefined;
    throw error;
  }
}

const isRecord = (data: unknown): data is object =>
  typeof data === "object" && data !== null && !Array.isArray(data) && !Buffer.isBuffer(data);

/** Whether the instance's JSON is serialized differently with its class and without. */
function needsClass(transformer: Transformer, instance: object): boolean {
  const hit = asHit(instance);
  if (!isRecord(hit)) return false;
  const classed = Object.setPrototypeOf({ ...hit }, Object.getPrototypeOf(instance));
  const shown = (data: object) => asHit(transformer.classToPlain(data));
  try {
    return !isDeepStrictEqual(shown(classed), shown(hit));
  } catch {
    return true; // A @Transform or a getter wanted more than JSON has.
  }
}

/** Makes the test of whether a value may be stored. */
export function entityCheck(
  log: (message: string) => void,
  transformer = installed(),
): ((value: unknown) => boolean) | undefined {
  if (transformer === undefined) return undefined;
  if (typeof transformer?.classToPlain !== "function") {
    throw mustBe("transformerPackage", "a package such as class-transformer", transformer);
  }
  const logOnce = onceTo(log);
  return (value) => {
    let storable = true;
    JSON.stringify(value, function (this: Record<string, unknown>, field, json) {
      const given = this[field];
      if (storable && isRecord(given) && !isPlain(given) && needsClass(transformer, given)) {
        storable = false;
        const { name } = (given as object).constructor;
        logOnce(
          name,
          `a value with an instance of ${name} is not cached, as a hit would lose that class's @Exclude, @Expose or @Transform. Cache the result of instanceToPlain, or cache a plain copy and call plainToInstance on every result`,
        );
      }
      return json;
    });
    return storable;
  };
}
