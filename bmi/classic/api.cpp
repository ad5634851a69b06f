// The C functions: they check their arguments, and let no exception through.
#include <cstdlib>

#include "library.hpp"

namespace {

using bmi::Bytes;
using bmi::classic::AddressBook;
using bmi::classic::Library;
using bmi::classic::Post;
using bmi::classic::Results;

template <class Call>
int guarded(bool arguments_hold, Call call) noexcept {
  try {
    return arguments_hold ? call(Library::instance()) : -BMI_EINVAL;
  } catch (const std::bad_alloc&) {
    return -BMI_ENOMEM;
  } catch (const std::exception&) {
    return -BMI_EIO;
  }
}

bool is_memory(const void* buffer, bmi_size_t size) { return size == 0 || (size > 0 && buffer != nullptr); }

Bytes bytes_at(const void* buffer, bmi_size_t size) {
  return {static_cast<std::byte*>(const_cast<void*>(buffer)), static_cast<std::size_t>(size)};
}

int post_one(const Post& what, const void* buffer, bmi_size_t size) {
  if (what.id != nullptr) *what.id = 0;
  return guarded(what.id != nullptr && is_memory(buffer, size), [&](Library& library) {
    const Bytes bytes = bytes_at(buffer, size);
    return library.operations().post(what, {&bytes, 1});
  });
}

/// `total` may end the list early.
int post_list(const Post& what, const void* const* buffers, const bmi_size_t* sizes, int count, bmi_size_t total) {
  if (what.id != nullptr) *what.id = 0;
  const bool holds = what.id != nullptr && total >= 0 && is_memory(static_cast<const void*>(buffers), count) &&
                     is_memory(sizes, count);
  return guarded(holds, [&](Library& library) {
    if (static_cast<std::size_t>(count) > bmi::max_list_buffers) return -BMI_EMSGSIZE;
    std::vector<Bytes> list;
    for (int index = 0; index < count; ++index) {
      if (!is_memory(buffers[index], sizes[index])) return -BMI_EINVAL;
      list.push_back(bytes_at(buffers[index], std::min(sizes[index], total)));
      total -= std::min(sizes[index], total);
    }
    return total == 0 ? library.operations().post(what, list) : -BMI_EINVAL;
  });
}

/// Also clears the count.
bool can_report(int* count, const void* array, int room) {
  if (count != nullptr) *count = 0;
  return count != nullptr && is_memory(array, room);
}

const char* name_of(BMI_addr_t addr, std::string AddressBook::Entry::* field) {
  const char* name = "unknown";
  guarded(true, [&](Library& library) {
    name = library.name_of(addr, field);
    return 0;
  });
  return name;
}

using Milliseconds = std::chrono::milliseconds;

}  // namespace

int(BMI_initialize)(const char* method_list, const char* listen_addr, int flags) {
  return BMI_initialize_with_options(method_list, listen_addr, flags, nullptr);
}

int BMI_initialize_with_options(const char* method_list, const char* listen_addr, int flags, const char* options) {
  return guarded(true, [&](Library& library) { return library.initialize(method_list, listen_addr, flags, options); });
}

int BMI_finalize() {
  return guarded(true, [](Library& library) { return library.finalize(); });
}

int BMI_open_context(bmi_context_id* context) {
  return guarded(context != nullptr, [&](Library& library) { return library.operations().open_context(*context); });
}

void BMI_close_context(bmi_context_id context) {
  guarded(true, [&](Library& library) {
    library.operations().close_context(context);
    return 0;
  });
}

int(BMI_addr_lookup)(BMI_addr_t* addr, const char* id_string) {
  return BMI_addr_lookup_with_options(addr, id_string, nullptr);
}

int BMI_addr_lookup_with_options(BMI_addr_t* addr, const char* id_string, const char* /*options*/) {
  return guarded(addr != nullptr && id_string != nullptr,
                 [&](Library& library) { return library.lookup(*addr, id_string); });
}

const char* BMI_addr_rev_lookup(BMI_addr_t addr) { return name_of(addr, &AddressBook::Entry::name); }
const char* BMI_addr_rev_lookup_unexpected(BMI_addr_t addr) { return name_of(addr, &AddressBook::Entry::host); }

int BMI_query_addr_range(BMI_addr_t addr, const char* pattern, int prefix_bits) {
  return guarded(pattern != nullptr, [&](Library& library) { return library.query_range(addr, pattern, prefix_bits); });
}

int BMI_post_send(bmi_op_id_t* id, BMI_addr_t dest, const void* buffer, bmi_size_t size, bmi_buffer_type /*type*/,
                  bmi_msg_tag_t tag, void* user_ptr, bmi_context_id context, bmi_hint /*hints*/) {
  return post_one({Post::Kind::send, id, dest, tag, user_ptr, context}, buffer, size);
}

int BMI_post_sendunexpected(bmi_op_id_t* id, BMI_addr_t dest, const void* buffer, bmi_size_t size,
                            bmi_buffer_type /*type*/, bmi_msg_tag_t tag, void* user_ptr, bmi_context_id context,
                            bmi_hint /*hints*/) {
  return post_one({Post::Kind::unexpected, id, dest, tag, user_ptr, context}, buffer, size);
}

int BMI_post_recv(bmi_op_id_t* id, BMI_addr_t src, void* buffer, bmi_size_t room, bmi_size_t* actual_size,
                  bmi_buffer_type /*type*/, bmi_msg_tag_t tag, void* user_ptr, bmi_context_id context,
                  bmi_hint /*hints*/) {
  if (actual_size != nullptr) *actual_size = 0;
  return post_one({Post::Kind::receive, id, src, tag, user_ptr, context}, buffer, room);
}

int BMI_post_send_list(bmi_op_id_t* id, BMI_addr_t dest, const void* const* buffers, const bmi_size_t* sizes, int count,
                       bmi_size_t total_size, bmi_buffer_type /*type*/, bmi_msg_tag_t tag, void* user_ptr,
                       bmi_context_id context, bmi_hint /*hints*/) {
  return post_list({Post::Kind::send, id, dest, tag, user_ptr, context}, buffers, sizes, count, total_size);
}

int BMI_post_sendunexpected_list(bmi_op_id_t* id, BMI_addr_t dest, const void* const* buffers, const bmi_size_t* sizes,
                                 int count, bmi_size_t total_size, bmi_buffer_type /*type*/, bmi_msg_tag_t tag,
                                 void* user_ptr, bmi_context_id context, bmi_hint /*hints*/) {
  return post_list({Post::Kind::unexpected, id, dest, tag, user_ptr, context}, buffers, sizes, count, total_size);
}

int BMI_post_recv_list(bmi_op_id_t* id, BMI_addr_t src, void* const* buffers, const bmi_size_t* sizes, int count,
                       bmi_size_t total_room, bmi_size_t* actual_size, bmi_buffer_type /*type*/, bmi_msg_tag_t tag,
                       void* user_ptr, bmi_context_id context, bmi_hint /*hints*/) {
  if (actual_size != nullptr) *actual_size = 0;
  return post_list({Post::Kind::receive, id, src, tag, user_ptr, context}, buffers, sizes, count, total_room);
}

int BMI_test(bmi_op_id_t id, int* outcount, bmi_error_code_t* error_code, bmi_size_t* actual_size, void** user_ptr,
             int max_idle_ms, bmi_context_id /*context*/) {
  return guarded(can_report(outcount, error_code, 1) && id != 0, [&](Library& library) {
    return library.operations().test_some({&id, 1}, {outcount, error_code, actual_size, user_ptr},
                                          Milliseconds(max_idle_ms));
  });
}

int BMI_testsome(int incount, bmi_op_id_t* ids, int* outcount, int* indices, bmi_error_code_t* error_codes,
                 bmi_size_t* actual_sizes, void** user_ptrs, int max_idle_ms, bmi_context_id /*context*/) {
  return guarded(can_report(outcount, error_codes, incount) && is_memory(ids, incount), [&](Library& library) {
    const Results results{outcount, error_codes, actual_sizes, user_ptrs, nullptr, indices};
    return library.operations().test_some({ids, static_cast<std::size_t>(incount)}, results, Milliseconds(max_idle_ms));
  });
}

int BMI_testcontext(int incount, bmi_op_id_t* ids, int* outcount, bmi_error_code_t* error_codes,
                    bmi_size_t* actual_sizes, void** user_ptrs, int max_idle_ms, bmi_context_id context) {
  return guarded(can_report(outcount, error_codes, incount), [&](Library& library) {
    const Results results{outcount, error_codes, actual_sizes, user_ptrs, ids};
    return library.operations().test_context(incount, results, Milliseconds(max_idle_ms), context);
  });
}

int BMI_testunexpected(int incount, int* outcount, BMI_unexpected_info* infos, int max_idle_ms) {
  const int outcome = guarded(can_report(outcount, infos, incount), [&](Library& library) {
    return library.operations().test_unexpected({infos, static_cast<std::size_t>(incount)}, *outcount,
                                                Milliseconds(max_idle_ms));
  });
  // If memory ran out part of the way, an error would make the caller drop the messages that it has been handed.
  return outcome == -BMI_ENOMEM && *outcount > 0 ? 1 : outcome;
}

int BMI_unexpected_free(BMI_addr_t /*addr*/, void* buffer) {
  std::free(buffer);
  return 0;
}

int BMI_cancel(bmi_op_id_t id, bmi_context_id /*context*/) {
  return guarded(true, [&](Library& library) { return library.operations().cancel(id); });
}

void* BMI_memalloc(BMI_addr_t /*addr*/, bmi_size_t size, bmi_op_type /*op_type*/) {
  void* memory = nullptr;
  guarded(size >= 0, [&](Library& library) {
    memory = library.allocate(static_cast<std::size_t>(size));
    return 0;
  });
  return memory;
}

int BMI_memfree(BMI_addr_t /*addr*/, void* buffer, bmi_size_t /*size*/, bmi_op_type /*op_type*/) {
  return guarded(true, [&](Library& library) { return library.free(buffer); });
}

int BMI_get_info(BMI_addr_t addr, int option, void* parameter) {
  return guarded(true, [&](Library& library) { return library.get_info(addr, option, parameter); });
}

int BMI_set_info(BMI_addr_t addr, int option, void* parameter) {
  return guarded(true, [&](Library& library) { return library.set_info(addr, option, parameter); });
}
