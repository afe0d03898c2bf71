// A Nest application made without decorator syntax, which Node can't run.

import "reflect-metadata";
import { Controller, Get, Module, Req, Res, UseInterceptors } from "@nestjs/common";
import { NestFactory } from "@nestjs/core";

/** Each route is its handler, which gets the request and the response, and then its decorators. */
export async function serve({ imports, interceptor, routes, adapter, globals = [], providers }) {
  class Routes {}
  for (const [name, [handler, ...decorators]] of Object.entries(routes)) {
    Routes.prototype[name] = (request, response) => handler(request, response);
    Req()(Routes.prototype, name, 0);
    Res({ passthrough: true })(Routes.prototype, name, 1);
    const descriptor = Object.getOwnPropertyDescriptor(Routes.prototype, name);
    for (const decorate of [Get(name), ...decorators]) decorate(Routes.prototype, name, descriptor);
  }
  Controller()(Routes);
  UseInterceptors(interceptor)(Routes);
  class App {}
  Module({ imports, controllers: [Routes], providers })(App);
  const options = { logger: false, abortOnError: false, forceCloseConnections: true };
  const app = await NestFactory.create(App, ...(adapter ? [adapter] : []), options);
  app.useGlobalInterceptors(...globals);
  await app.listen(0, "127.0.0.1");
  return app;
}
