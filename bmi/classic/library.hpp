// The classic API's life, addresses, memory and options. Each call returns what its C function does.
#pragma once

#include <bmi.h>

#include <bmi/memory.hpp>
#include <map>

#include "errors.hpp"
#include "operations.hpp"

namespace bmi::classic {

class Library {
 public:
  /// It is never destroyed, as a program may use it from its own static objects.
  static Library& instance();

  int initialize(const char* method_list, const char* listen_addresses, int flags, const char* extras);
  int finalize();
  [[nodiscard]] Operations& operations() { return operations_; }

  int lookup(BMI_addr_t& addr, const char* text);
  const char* name_of(BMI_addr_t addr, std::string AddressBook::Entry::* field);
  int query_range(BMI_addr_t addr, const char* pattern, int prefix_bits);

  void* allocate(std::size_t size);
  int free(void* memory);

  int get_info(BMI_addr_t addr, int option, void* parameter);
  int set_info(BMI_addr_t addr, int option, const void* parameter);

 private:
  /// It ends with the last BMI_finalize, as the addresses and the operations do.
  struct State {
    Options options;
    bool lookup_connects = false;  ///< Until one lookup has found its server.
  };

  int change_references(BMI_addr_t addr, int option);
  void drop_address(PeerId peer);
  int admit_only_trusted();
  [[nodiscard]] int report(const Error& error) const { return log_and_translate(log_, error); }

  SharedContext shared_;
  std::optional<Context>& context_ = shared_.context();
  unsigned initializations_ = 0;
  const Library* parents_ = nullptr;  ///< From before a fork. Only so that leak checkers see it is kept.
  LogSink log_;
  State state_;
  AddressBook addresses_;
  Operations operations_{shared_, addresses_, log_};
  std::map<void*, Buffer> buffers_;
};

}  // namespace bmi::classic
