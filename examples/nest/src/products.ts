import { setTimeout as sleep } from "node:timers/promises";
import { Controller, Get, NotFoundException, Param, Post, UseInterceptors } from "@nestjs/common";
import { CacheOptions, ShieldCache, ShieldInterceptor } from "cacheshield/nest";

const PRODUCTS = [
  { id: "1", name: "Kettle" },
  { id: "2", name: "Teapot" },
];

/** Stands for a slow database. */
async function query(what: string): Promise<typeof PRODUCTS> {
  console.log(`query: ${what}`);
  await sleep(300);
  return PRODUCTS;
}

@Controller("products")
export class ProductsController {
  constructor(private readonly cache: ShieldCache) {}

  @Get()
  @UseInterceptors(ShieldInterceptor)
  @CacheOptions({ tags: ["products"] })
  list() {
    return query("all products");
  }

  @Get(":id")
  async one(@Param("id") id: string) {
    const find = async () => (await query(`product ${id}`)).find((row) => row.id === id) ?? null;
    const product = await this.cache.wrap(`product:${id}`, find, { tags: ["products"] });
    if (!product) throw new NotFoundException();
    return product;
  }

  @Post("changed")
  async changed(): Promise<void> {
    await this.cache.shield.invalidateTags(["products"]);
  }
}
