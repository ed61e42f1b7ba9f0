export { createApp, type App } from "./app.ts";
export type { AppOptions, ServeOptions } from "./options.ts";
export { serve, type LoadProgress, type Server } from "./serve.ts";
