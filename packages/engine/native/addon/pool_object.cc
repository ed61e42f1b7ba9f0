#include "pool_object.h"

#include <optional>

#include "../cpu/pool.h"
#include "arguments.h"

namespace moraine::addon {
namespace {

constexpr uint64_t kMaxThreads = 1024;

/** A job's promise, and what its thread leaves for it. */
struct Outcome {
  Napi::Promise::Deferred promise;
  std::optional<std::string> error = "the pool was closed before the job started";
  std::optional<std::vector<double>> milliseconds = std::nullopt;

  void settle(Napi::Env env) const {
    if (error) return promise.Reject(Napi::Error::New(env, *error).Value());
    if (!milliseconds) return promise.Resolve(env.Undefined());
    auto times = Napi::Float64Array::New(env, milliseconds->size());
    std::copy(milliseconds->begin(), milliseconds->end(), times.Data());
    promise.Resolve(times);
  }
};

const cpu::Kernels& kernelsNamed(const std::string& name) {
  std::string known;
  for (const cpu::Kernels* kernels : cpu::supportedKernels()) {
    if (name == kernels->name) return *kernels;
    known += (known.empty() ? "" : ", ") + std::string(kernels->name);
  }
  throw std::invalid_argument("this processor has no instruction set \"" + name + "\"; it has " +
                              known);
}

/** While it has jobs, the object is kept from the collector and keeps Node running. */
class PoolObject : public Napi::ObjectWrap<PoolObject> {
 public:
  explicit PoolObject(const Napi::CallbackInfo& info) : ObjectWrap(info) {
    const uint64_t threads = toWhole(info[0], "threads");
    if (threads < 1 || threads > kMaxThreads) {
      throw Napi::RangeError::New(Env(),
                                  "threads must be from 1 to " + std::to_string(kMaxThreads));
    }
    pool_ = std::make_unique<cpu::Pool>(threads, kernelsNamed(info[1].ToString()));
    bell_ = Bell::New(Env(), "moraine.Pool", 0, 1, this);
    bell_.Unref(Env());
    // Hooks run newest first, so the threads end before Node destroys the bell that they ring.
    NAPI_THROW_IF_FAILED_VOID(Env(), napi_add_env_cleanup_hook(Env(), onExit, this));
  }

  ~PoolObject() override { stop(); }

  Napi::Value run(const Napi::CallbackInfo& info) {
    const auto work = [program = toProgram(info[0]), timed = info[1].ToBoolean().Value(),
                       &kernels = open().kernels()](cpu::Team& team, Outcome& outcome) {
      if (timed) outcome.milliseconds.emplace();
      for (const cpu::Operation& operation : *program) {
        const auto start = timed ? cpu::Clock::now() : cpu::Clock::time_point{};
        kernels.run(operation, team);
        if (!timed) continue;
        outcome.milliseconds->push_back(cpu::Microseconds(cpu::Clock::now() - start).count() / 1e3);
      }
    };
    return submit(work);
  }

  Napi::Value gather(const Napi::CallbackInfo& info) {
    return submit([gather = toGather(info[0])](cpu::Team& team, Outcome&) { gather.run(team); });
  }

  Napi::Value read(const Napi::CallbackInfo& info) {
    const auto copy = reinterpret_cast<cpu::CopyFunction>(toWhole(info[1], "copyFunction"));
    return submit([reads = toFileReads(info[0]), copy](cpu::Team& team, Outcome&) {
      cpu::readScattered(reads, copy, team);
    });
  }

  void attach(const Napi::CallbackInfo& info) {
    const auto hand_off = cpu::unpackStruct<HandOff>("HandOff", toBytes(info[0], "handOff"));
    const Napi::Array list = toArray(info[1], "banks");
    std::vector<ExpertBank> banks;
    for (uint32_t i = 0; i < list.Length(); ++i) {
      banks.push_back(cpu::unpackStruct<ExpertBank>("ExpertBank", toBytes(list.Get(i), "a bank")));
    }
    const auto tiers = cpu::unpackStruct<HostTiers>("HostTiers", toBytes(info[2], "tiers"));
    open().attach(hand_off, std::move(banks), tiers);
  }

  void serve(const Napi::CallbackInfo&) { open().serve(); }

  Napi::Value rest(const Napi::CallbackInfo&) {
    const cpu::Served served = pool_ ? pool_->rest() : cpu::Served{};
    Napi::Object result = Napi::Object::New(Env());
    result.Set("requests", served.requests);
    result.Set("routes", served.routes);
    result.Set("experts", served.experts);
    result.Set("microseconds", served.time.count());
    result.Set("readBytes", served.read_bytes);
    result.Set("readMicroseconds", served.read_time.count());
    if (!served.failure.empty()) result.Set("failure", served.failure);
    return result;
  }

  Napi::Value busy(const Napi::CallbackInfo&) {
    return Napi::Boolean::New(Env(), pool_ && pool_->busy());
  }

  void close(const Napi::CallbackInfo&) {
    stop();
    while (!outcomes_.empty()) settleOldest();
  }

 private:
  static void onRing(Napi::Env env, Napi::Function, PoolObject* self, void*) {
    if (env == nullptr) return;
    try {
      self->settleOldest();
    } catch (const Napi::Error&) {
      // The worker is being terminated, and nobody is left to hear.
    }
  }
  static void onExit(void* self) { static_cast<PoolObject*>(self)->stop(); }

  using Bell = Napi::TypedThreadSafeFunction<PoolObject, void, onRing>;

  cpu::Pool& open() {
    if (!pool_) throw Napi::Error::New(Env(), "the pool is closed");
    return *pool_;
  }

  template <class Work>
  Napi::Value submit(Work work) {
    cpu::Pool& pool = open();
    if (outcomes_.empty()) {
      Ref();
      bell_.Ref(Env());
    }
    Outcome& outcome = outcomes_.emplace_back(Napi::Promise::Deferred::New(Env()));
    pool.submit([work = std::move(work), &outcome, bell = bell_](cpu::Team& team) {
      try {
        work(team, outcome);
        outcome.error.reset();
      } catch (const std::bad_alloc&) {
        outcome.error = "there is not enough RAM for the CPU kernels' scratch memory";
      } catch (const std::runtime_error& error) {
        outcome.error = error.what();
      }
      bell.NonBlockingCall();
    });
    return outcome.promise.Promise();
  }

  void settleOldest() {
    outcomes_.front().settle(Env());
    outcomes_.pop_front();
    if (!outcomes_.empty()) return;
    if (pool_) bell_.Unref(Env());
    Unref();
  }

  /** Rings that were not yet heard are dropped with the bell. */
  void stop() {
    if (!pool_) return;
    pool_.reset();
    napi_remove_env_cleanup_hook(Env(), onExit, this);
    bell_.Abort();
  }

  std::unique_ptr<cpu::Pool> pool_;
  Bell bell_;
  std::deque<Outcome> outcomes_;  // in the order of the jobs
};

}  // namespace

Napi::Function definePool(Napi::Env env) {
  return PoolObject::DefineClass(env, "Pool",
                                 {
                                     PoolObject::InstanceMethod<&PoolObject::run>("run"),
                                     PoolObject::InstanceMethod<&PoolObject::gather>("gather"),
                                     PoolObject::InstanceMethod<&PoolObject::read>("read"),
                                     PoolObject::InstanceMethod<&PoolObject::attach>("attach"),
                                     PoolObject::InstanceMethod<&PoolObject::serve>("serve"),
                                     PoolObject::InstanceMethod<&PoolObject::rest>("rest"),
                                     PoolObject::InstanceMethod<&PoolObject::busy>("busy"),
                                     PoolObject::InstanceMethod<&PoolObject::close>("close"),
                                 });
}

}  // namespace moraine::addon
