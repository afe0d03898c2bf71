// What the Node benchmarks share.

/** About 300 bytes of JSON. */
export const row = (id) => ({
  id,
  name: "Ada Lovelace",
  email: "ada@example.com",
  active: true,
  score: 98.5,
  roles: ["admin", "editor", "viewer"],
  address: { street: "12 St James's Square", city: "London", zip: "SW1Y 4JH" },
  bio: "x".repeat(84),
});

/** Microseconds a call. */
export async function round(call, keys, callers, stride, ms) {
  let calls = 0;
  const began = performance.now();
  const caller = async () => {
    do {
      for (let left = stride; left > 0; left--) await call(keys[calls++ % keys.length]);
    } while (performance.now() - began < ms);
  };
  await Promise.all(Array.from({ length: callers }, caller));
  return ((performance.now() - began) * 1000) / calls;
}
