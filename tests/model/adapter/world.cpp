#include "model/adapter/world.hpp"

#include <atomic>

#include "model/adapter/operations.hpp"
#include "model/host/sysfs.hpp"

namespace model {
namespace {

// Never destroyed, since its thread outlives main().
std::atomic<World*> current_world = nullptr;
/// Held while a world is made, and across a fork.
std::mutex making;

void before_fork() {
  making.lock();
  if (World* const world = current_world) world->hardware.scheduler.pause();
}

void after_fork_in_parent() {
  if (World* const world = current_world) world->hardware.scheduler.resume();
  making.unlock();
}

void after_fork_in_child() {
  current_world = nullptr;
  making.unlock();
}

[[maybe_unused]] const int fork_handlers = pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);

std::uint64_t number_in(const char* variable) {
  const char* const text = std::getenv(variable);
  return text != nullptr ? std::strtoull(text, nullptr, 10) : 0;
}

World* make_world() {
  const char* const name = std::getenv("BMI_MODEL_PROFILE");
  auto profile = find_profile(name != nullptr ? name : "");
  if (!profile || !sysfs_is_made_up()) fatal("this program must be started by tests/model/run");
  auto* const world = new World(std::move(*profile), number_in("BMI_MODEL_SEED"));
  world->hardware.violations.set_tolerated(number_in("BMI_MODEL_TOLERATE") != 0);
  if (!world->hardware.memory.set_pinning(number_in("BMI_MODEL_PIN") != 0)) fatal("pinning needs io_uring");
  return world;
}

World& the_world() {
  if (World* const world = current_world) return *world;
  const std::scoped_lock held(making);
  if (current_world == nullptr) current_world = make_world();
  return *current_world;
}

}  // namespace

World::World(Profile chosen, std::uint64_t seed)
    : profile(std::move(chosen)),
      hardware{{lock, seed}, Fabric(profile)},
      cm(hardware, [this](Hca& hca) { return cm_context(hca); }) {}

ibv_context* World::open_context(Hca& hca) {
  auto made = std::make_unique<Context>();
  if (!made->commands || made->events.descriptor() < 0) return nullptr;
  made->context.device = &hca;
  made->context.cmd_fd = made->commands.get();
  made->context.async_fd = made->events.descriptor();
  made->context.num_comp_vectors = hca.provider->completion_vectors;
  install_operations(*made);
  return &contexts.add(std::move(made))->context;
}

ibv_context* World::cm_context(Hca& hca) {
  ibv_context*& context = cm_contexts[&hca];
  if (context == nullptr) context = open_context(hca);
  return context;
}

Call::Call() : world_(the_world()), lock_(world_.lock) {}

Call::~Call() {
  const int error = errno;
  world_.hardware.scheduler.run_due();
  errno = error;
}

}  // namespace model
