/** The most keys or items in one command. */
export const BATCH = 500;

/** The items that agree on `by`, in runs of at most `most`. */
export function grouped<T>(items: T[], by: (item: T) => unknown, most = BATCH): [T, ...T[]][] {
  const runs: [T, ...T[]][] = [];
  const open = new Map<unknown, [T, ...T[]]>();
  for (const item of items) {
    const group = by(item);
    const run = open.get(group);
    if (run && run.length < most) {
      run.push(item);
    } else {
      const fresh: [T] = [item];
      open.set(group, fresh);
      runs.push(fresh);
    }
  }
  return runs;
}

/** Like `Promise.all`, but throws only when every promise has settled. */
export async function settled<T>(promises: Promise<T>[]): Promise<T[]> {
  return (await Promise.allSettled(promises)).map((result) => {
    if (result.status === "rejected") throw result.reason;
    return result.value;
  });
}
