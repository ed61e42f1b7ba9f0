export type {
  BenchOptions,
  BenchRun,
  Engine,
  EngineCounters,
  LoadOptions,
  LogitsOptions,
} from "./api.ts";
export { ContextExceededError } from "./chat/context-error.ts";
export type {
  AssistantMessage,
  Content,
  Conversation,
  ImagePart,
  JsonSchema,
  Message,
  ReasoningEffort,
  SystemMessage,
  TextPart,
  Tool,
  ToolCall,
  ToolMessage,
  UserMessage,
} from "./chat/conversation.ts";
export type {
  FinishReason,
  Generation,
  Logprob,
  Reply,
  ReplyEvent,
  ReplyPart,
  Stats,
  TokenLogprobs,
  Usage,
} from "./chat/reply.ts";
export type {
  ChatRequest,
  CompletionRequest,
  GenerationOptions,
  TokenizeOptions,
  ToolChoice,
} from "./chat/request.ts";
export {
  describeBuild,
  diagnose,
  type DiagnoseOptions,
  type Diagnosis,
  type GpuDiagnosis,
} from "./inspect/diagnose.ts";
export { EngineError, type EngineErrorCode } from "./errors.ts";
export { DEMO_MODEL, loadModel, planModel } from "./load.ts";
export type { RuntimeOptions } from "./options.ts";
export type { MemoryPlan, PlanEntry } from "./memory-plan.ts";
export type { SavingOptions } from "./reuse/options.ts";
export type { SamplingOptions } from "./sampling/options.ts";
export type { Counters } from "./runtime/contract.ts";
export { parseJson, stringifyJson } from "./text/json.ts";
