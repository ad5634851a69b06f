// For programs that link the spy, where others preload it.
#pragma once

#ifdef __cplusplus
extern "C" {
#endif

/// The count that the spy's last line would show under `name`. An unknown name aborts.
long verbs_spy(const char* name);

/// After `skipped` more sends, the next one loses all but its first `bytes`.
void verbs_spy_cut(long skipped, long bytes);

#ifdef __cplusplus
}
#endif
