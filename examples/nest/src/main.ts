import { Module } from "@nestjs/common";
import { NestFactory } from "@nestjs/core";
import { ShieldCacheModule } from "cacheshield/nest";
import { Redis } from "ioredis";
import { ProductsController } from "./products.js";

const { REDIS_URL = "redis://127.0.0.1:6379", PORT = "3000" } = process.env;

@Module({
  imports: [
    ShieldCacheModule.registerAsync({
      useFactory: () => ({ client: new Redis(REDIS_URL), prefix: "shop:", ttl: 60_000 }),
    }),
  ],
  controllers: [ProductsController],
})
class AppModule {}

async function main(): Promise<void> {
  const app = await NestFactory.create(AppModule, { logger: ["warn", "error"] });
  await app.enableShutdownHooks().listen(PORT, "127.0.0.1");
  console.log(`listening on ${await app.getUrl()}`);
}

void main();
