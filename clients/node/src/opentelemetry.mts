// The ES module shares the CommonJS build, so that there is one copy of each class.
export * from "./opentelemetry.js";
