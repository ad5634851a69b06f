// Preloaded into pfs-mount, this has it run out of memory while it puts a listing's answer together.
#include <new>

extern "C" [[gnu::visibility("default")]] void fuse_add_direntry_plus() { throw std::bad_alloc(); }
