#include <protocol/fail.hpp>

namespace pfs {

Errc errc_from_errno(int number) {
  switch (number) {
    case ENOENT: return Errc::not_found;
    case EEXIST: return Errc::exists;
    case ENOTDIR: return Errc::not_directory;
    case EISDIR: return Errc::is_directory;
    case ENOSPC:
    case EDQUOT: return Errc::no_space;
    case ENOMEM:
    case EMFILE:
    case ENFILE: return Errc::no_resources;
    default: return Errc::system;
  }
}

Error about(std::string_view subject, const Error& error) { return fail(error.code, "{}: {}", subject, error.message); }

Error from_network(const bmi::Error& error) {
  switch (error.code) {
    case bmi::Errc::invalid_argument: return {Errc::invalid_argument, error.message};
    case bmi::Errc::limit: return {Errc::limit, error.message};
    case bmi::Errc::no_resources: return {Errc::no_resources, error.message};
    case bmi::Errc::authentication: return {Errc::authentication, error.message};
    case bmi::Errc::version: return {Errc::version, error.message};
    case bmi::Errc::protocol:
    case bmi::Errc::truncated: return {Errc::protocol, error.message};
    case bmi::Errc::peer_lost:
    case bmi::Errc::cancelled: return {Errc::again, error.message};
    case bmi::Errc::address_in_use:
    case bmi::Errc::system: return {Errc::system, error.message};
    default: return {Errc::unreachable, error.message};
  }
}

std::string_view words_for(Errc code) {
  switch (code) {
    case Errc::not_found: return "no such file or directory";
    case Errc::exists: return "it already exists";
    case Errc::not_directory: return "not a directory";
    case Errc::is_directory: return "is a directory";
    case Errc::not_empty: return "the directory is not empty";
    case Errc::loop: return "a directory cannot move into itself";
    case Errc::is_root: return "the root directory cannot be moved, replaced or removed";
    case Errc::damaged: return "its record in the namespace is damaged";
    case Errc::changed: return "it was replaced or removed meanwhile";
    case Errc::upload_lost: return "the namespace server lost sight of this client during the upload";
    case Errc::limit: return "it would pass a limit on its size, its names or its extended attributes";
    case Errc::no_attribute: return "it has no such extended attribute";
    case Errc::locked: return "another client has it locked";
    case Errc::lock_lost: return "the namespace server lost sight of this client, and has ended its locks";
    case Errc::invalid_argument: return "the namespace server refused the request as malformed";
    default: return "the namespace server refused; a newer client may say why";
  }
}

Error refusal(Errc code, std::string_view path) { return fail(known(code), "pfs:{}: {}", path, words_for(code)); }

}  // namespace pfs
