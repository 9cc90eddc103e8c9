# The binaries hold these libraries' code, so their notices go along where the system keeps them. The arguments
# are those of install(FILES).
function(minf_install_notices)
  foreach(package libjson-c-dev libpcre2-dev libutf8proc-dev libmd-dev libevent-dev
                  libedit-dev libbsd-dev libncurses-dev)
    install(FILES /usr/share/doc/${package}/copyright RENAME copyright.${package} OPTIONAL ${ARGN})
  endforeach()
endfunction()
