// Every read and write of a product, and all that the shop knows of its cache.

import { AsyncLocalStorage } from "node:async_hooks";
import { Shield } from "cacheshield";
import { Redis } from "ioredis";
import pg from "pg";

export const LANGUAGES = ["en", "de"];
/** The language of the request that is being served. */
export const activeLanguage = new AsyncLocalStorage();

const IDS = "product-ids";
const YES = { en: "Yes", de: "Ja" };
const guard = { filter: IDS, item: "{id}" };
const events = {};

class NotFoundError extends Error {}

// The host, user and database come from PGHOST, PGUSER and PGDATABASE.
const pool = new pg.Pool({ max: 4, connectionTimeoutMillis: 10_000 });
const redis = new Redis(process.env.REDIS_URL);
const shield = new Shield(redis, {
  prefix: "shop:",
  ttl: "20s",
  stale: "1m",
  missing: NotFoundError,
  aroundBackground() {
    const language = activeLanguage.getStore();
    count("background_load");
    return (load) => activeLanguage.run(language, load);
  },
  onEvent({ name, key, error }) {
    count(name);
    if (error) console.error(name, key, error);
  },
});

function count(name) {
  events[name] = (events[name] ?? 0) + 1;
}

// The loaders follow the active language. Their `language` only names the key.
export const page = shield.cached(
  "page:{id}:{language}",
  async ({ id }) => ({ ...(await describe(id)), available: YES[activeLanguage.getStore()] }),
  { guard },
);

export const teaser = shield.cached("teaser:{id}:{language}", ({ id }) => describe(id), {
  guard,
  background: true,
});

async function describe(id) {
  const { rows } = await pool.query("SELECT * FROM product WHERE id = $1", [id]);
  if (rows.length === 0) throw new NotFoundError(id);
  const [row] = rows;
  return { id: row.id, version: row.version, name: row[`name_${activeLanguage.getStore()}`] };
}

export async function save(id, { version, name_en, name_de }) {
  await shield.addToFilter(IDS, [id]);
  await pool.query(
    `INSERT INTO product VALUES ($1, $2, $3, $4)
     ON CONFLICT (id) DO UPDATE SET version = $2, name_en = $3, name_de = $4`,
    [id, version, name_en, name_de],
  );
  await shield.addToFilter(IDS, [id]);
  await shield.invalidateMany(keys(id), { stale: process.env.STALE_AFTER_CHANGE });
}

export async function remove(id) {
  await pool.query("DELETE FROM product WHERE id = $1", [id]);
  await shield.invalidateMany(keys(id));
}

function keys(id) {
  return [page, teaser].flatMap((read) => LANGUAGES.map((language) => read.key({ id, language })));
}

export async function buildGuard() {
  const scan = async () => (await pool.query("SELECT id FROM product")).rows.map(({ id }) => id);
  await shield.rebuildFilter(IDS, scan, { capacity: 1000 });
}

export async function close() {
  await shield.close();
  console.log(JSON.stringify({ connections_out: pool.totalCount - pool.idleCount, events }));
  await Promise.all([pool.end(), redis.quit()]);
}
