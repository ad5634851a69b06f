# Run at install time. Writes the man page `output` from `source`: a program's --help for section 1,
# and a commented sample file otherwise. So a page cannot fall behind.
if(section EQUAL 1)
  execute_process(COMMAND ${source} --help OUTPUT_VARIABLE text COMMAND_ERROR_IS_FATAL ANY)
else()
  file(READ ${source} text)
endif()

string(REPLACE "\\" "\\e" text "${text}")
string(REPLACE "-" "\\-" text "${text}")
string(REGEX REPLACE "\n([.'])" "\n\\\\&\\1" text "${text}")
string(REPLACE "'" "\\(aq" text "${text}")
if(section EQUAL 1)
  string(REGEX REPLACE "^Usage: " ".SH SYNOPSIS\n.nf\n" text "${text}")
  string(FIND "${text}" "\n\n" synopsis_end)
  string(SUBSTRING "${text}" 0 ${synopsis_end} synopsis)
  string(SUBSTRING "${text}" ${synopsis_end} -1 rest)
  string(REPLACE "\n       " "\n" synopsis "${synopsis}")
  string(REPLACE "\n\nOptions:" "\n.SH OPTIONS" rest "${rest}")
  string(REPLACE "\n\nExamples:" "\n.SH EXAMPLES" rest "${rest}")
  string(STRIP "${rest}" rest)
  set(text "${synopsis}\n.SH DESCRIPTION\n${rest}\n.fi\n.SH EXIT STATUS\n")
  string(APPEND text "0 on success, 1 on failure, and 2 for a wrong call or configuration.\n")
else()
  set(text ".SH DESCRIPTION\n.nf\n${text}.fi\n")
endif()

string(TOUPPER ${page} title)
file(WRITE ${output} ".TH ${title} ${section} \"\" \"libbmi ${version}\"\n.SH NAME\n${page} \\- ${summary}\n${text}"
  ".SH SEE ALSO\nbmi\\-info(1), bmi\\-perf(1), pfs(1), pfs\\-cp(1), pfs\\-mount(1), pfs\\-server(1), pfs.toml(5), "
  "and the manual in share/doc/bmi.\n")
