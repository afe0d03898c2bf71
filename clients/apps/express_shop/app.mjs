// The shop's routes.

import express from "express";
import { activeLanguage, LANGUAGES, page, remove, save, teaser } from "./catalogue.mjs";

export const app = express();

app.use((request, _response, next) => {
  activeLanguage.run(request.acceptsLanguages(LANGUAGES) || LANGUAGES[0], next);
});

const show = (read) => async (request, response) => {
  const value = await read({ id: request.params.id, language: activeLanguage.getStore() });
  response.status(value === null ? 404 : 200).json(value);
};

app.get("/products/:id", show(page));
app.get("/teasers/:id", show(teaser));

app.get("/shelf", async (request, response) => {
  const ids = [request.query.id ?? []].flat();
  const language = activeLanguage.getStore();
  response.json(await Promise.all(ids.map((id) => page({ id, language }))));
});

app.put("/products/:id", express.json(), async (request, response) => {
  await save(request.params.id, request.body);
  response.sendStatus(204);
});

app.delete("/products/:id", async (request, response) => {
  await remove(request.params.id);
  response.sendStatus(204);
});
