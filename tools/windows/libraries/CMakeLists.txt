# Compiles the libraries that Hearth needs for Windows, statically and with only the features that it uses, and installs
# them with pkg-config files and licences. Their own builds would spend minutes on probing the compiler.
# SOURCES is a folder with their unpacked sources, each in a folder NAME-VERSION.
cmake_minimum_required(VERSION 3.22)
project(hearth_libraries LANGUAGES C)
set(SOURCES "" CACHE PATH "The libraries' sources")
set(CMAKE_C_FLAGS "-O1 -w -DNDEBUG") # matching runs in code that PCRE2 generates, and the rest waits for the network
set(generated ${PROJECT_BINARY_DIR}/generated)

# Sets `root` and `version`.
macro(find_source name)
    file(GLOB root ${SOURCES}/${name}-[0-9]*/)
    list(FILTER root INCLUDE REGEX "-[0-9.]+(dfsg)?$")
    list(LENGTH root count)
    if(NOT count EQUAL 1)
        message(FATAL_ERROR "${SOURCES} must hold one folder ${name}-VERSION")
    endif()
    string(REGEX REPLACE ".*-([0-9.]*[0-9])[.a-z]*$" "\\1" version ${root})
endmacro()

# PUBLIC are the macros that users of the library need too; SYSTEM are those that it calls.
function(library name package)
    cmake_parse_arguments(arg "" "" "FILES;HEADERS;LICENCES;INCLUDE;PRIVATE;PUBLIC;SYSTEM" ${ARGN})
    add_library(${name} STATIC ${arg_FILES})
    target_include_directories(${name} PRIVATE ${arg_INCLUDE})
    target_compile_definitions(${name} PRIVATE ${arg_PRIVATE} ${arg_PUBLIC})
    list(TRANSFORM arg_PUBLIC PREPEND -D)
    list(TRANSFORM arg_SYSTEM PREPEND -l)
    list(TRANSFORM arg_LICENCES PREPEND ${root}/)
    list(JOIN arg_PUBLIC " " macros)
    list(JOIN arg_SYSTEM " " system)
    file(WRITE ${generated}/${package}.pc "prefix=\${pcfiledir}/../..\nName: ${name}\nDescription: ${name}\n"
        "Version: ${version}\nCflags: -I\${prefix}/include ${macros}\nLibs: -L\${prefix}/lib -l${name} ${system}\n")
    install(TARGETS ${name})
    install(FILES ${arg_HEADERS} DESTINATION include)
    install(FILES ${generated}/${package}.pc DESTINATION lib/pkgconfig)
    install(FILES ${arg_LICENCES} DESTINATION licences/${name}-${version})
endfunction()

find_source(pcre2)
configure_file(${root}/src/config.h.generic ${generated}/pcre2/config.h COPYONLY)
configure_file(${root}/src/pcre2.h.generic ${generated}/pcre2/pcre2.h COPYONLY)
configure_file(${root}/src/pcre2_chartables.c.dist ${generated}/pcre2/pcre2_chartables.c COPYONLY)
file(GLOB files ${root}/src/pcre2_*.c)
list(FILTER files EXCLUDE REGEX
    "_(chartables|convert|dfa_match|dftables|fuzzsupport|jit_(match|misc|test)|printint|serialize|substitute|ucptables)\\.c$")
library(pcre2-8 libpcre2-8 FILES ${files} ${generated}/pcre2/pcre2_chartables.c HEADERS ${generated}/pcre2/pcre2.h
    LICENCES LICENCE INCLUDE ${generated}/pcre2 ${root}/src PUBLIC PCRE2_STATIC
    PRIVATE HAVE_CONFIG_H HAVE_MEMMOVE PCRE2_CODE_UNIT_WIDTH=8 SUPPORT_UNICODE SUPPORT_JIT)

find_source(curl)
file(GLOB files ${root}/lib/*.c ${root}/lib/v*/*.c)
# These would compile to nothing.
set(unused altsvc amigaos asyn-ares c-hyper cookie curl_fnmatch curl_ntlm_wb curl_path curl_range curl_rtmp curl_sasl
    dict doh file fileinfo fopen ftp ftplistparser gopher h2h3 hsts imap krb5 ldap memdebug mqtt openldap pingpong pop3
    psl rtsp smb smtp telnet tftp wildcard "[a-z0-9]+_gssapi" "vssh/.*" "vquic/curl_.*" bearssl gskit gtls "mbedtls.*" nss
    openssl rustls sectransp wolfssl)
list(JOIN unused | unused)
list(FILTER files EXCLUDE REGEX "/(${unused})\\.c$")
library(curl libcurl FILES ${files} LICENCES COPYING INCLUDE ${root}/include ${root}/lib PUBLIC CURL_STATICLIB
    PRIVATE BUILDING_LIBCURL HTTP_ONLY USE_SCHANNEL USE_WINDOWS_SSPI USE_IPV6 UNICODE _UNICODE _WIN32_WINNT=0x0A00
    CURL_DISABLE_ALTSVC CURL_DISABLE_COOKIES CURL_DISABLE_DOH CURL_DISABLE_HSTS CURL_DISABLE_MIME
    SYSTEM ws2_32 crypt32 bcrypt)
target_precompile_headers(curl PRIVATE ${root}/lib/curl_setup.h)
install(DIRECTORY ${root}/include/curl DESTINATION include FILES_MATCHING PATTERN *.h)

find_source(libmicrohttpd)
set(files connection daemon internal memorypool mhd_compat mhd_itc mhd_mono_clock mhd_send mhd_sockets mhd_str
    mhd_threads reason_phrase response sysfdsetsize)
list(TRANSFORM files REPLACE ".+" "${root}/src/microhttpd/\\0.c")
library(microhttpd libmicrohttpd FILES ${files} HEADERS ${root}/src/include/microhttpd.h
    LICENCES COPYING doc/ecos.texi doc/gpl-2.0.texi INCLUDE ${PROJECT_SOURCE_DIR} ${root}/src/include
    PRIVATE BUILDING_MHD_LIB PACKAGE_VERSION="${version}" SYSTEM ws2_32)

find_source(jansson)
set(json_inline inline)
foreach(feature long_long localeconv atomic_builtins sync_builtins)
    set(json_have_${feature} 1)
endforeach()
configure_file(${root}/src/jansson_config.h.in ${generated}/jansson/jansson_config.h @ONLY)
file(TOUCH ${generated}/jansson/jansson_private_config.h)
file(GLOB files ${root}/src/*.c)
library(jansson jansson FILES ${files} HEADERS ${root}/src/jansson.h ${generated}/jansson/jansson_config.h
    LICENCES LICENSE INCLUDE ${generated}/jansson ${root}/src SYSTEM advapi32
    PRIVATE HAVE_STDINT_H HAVE_ATOMIC_BUILTINS USE_WINDOWS_CRYPTOAPI __USE_MINGW_ANSI_STDIO=1)

find_source(utf8proc)
library(utf8proc libutf8proc FILES ${root}/utf8proc.c HEADERS ${root}/utf8proc.h LICENCES LICENSE.md
    PUBLIC UTF8PROC_STATIC)

find_source(xxhash)
library(xxhash libxxhash FILES ${root}/xxhash.c HEADERS ${root}/xxhash.h LICENCES LICENSE)

# Without its assembly, which would need NASM. The pixels are the same.
find_source(libjpeg-turbo)
function(configure_jpeg)
    set(VERSION ${version})
    string(REPLACE . 00 LIBJPEG_TURBO_VERSION_NUMBER ${version})
    set(JPEG_LIB_VERSION 62)
    set(BITS_IN_JSAMPLE 8)
    set(SIZE_T 8)
    set(INLINE inline)
    set(D_ARITH_CODING_SUPPORTED 1)
    set(MEM_SRCDST_SUPPORTED 1)
    foreach(header jconfig jconfigint jversion)
        configure_file(${root}/${header}.h.in ${generated}/jpeg/${header}.h)
    endforeach()
endfunction()
configure_jpeg()
file(GLOB files ${root}/j*.c)
list(FILTER files EXCLUDE REGEX "(ext|565|-tj|/jcarith|/jcstest|/jpegtran|/jstdhuff)\\.c$")
library(jpeg libjpeg FILES ${files} LICENCES LICENSE.md README.ijg INCLUDE ${generated}/jpeg
    HEADERS ${root}/jpeglib.h ${root}/jerror.h ${root}/jmorecfg.h ${generated}/jpeg/jconfig.h)

find_source(zlib)
set(zlib ${root})
set(files adler32 crc32 deflate inffast inflate inftrees trees zutil)
list(TRANSFORM files REPLACE ".+" "${root}/\\0.c")
library(z zlib FILES ${files} LICENCES LICENSE)

find_source(libpng1.6)
configure_file(${root}/scripts/pnglibconf.h.prebuilt ${generated}/png/pnglibconf.h COPYONLY)
file(GLOB files ${root}/png*.c)
list(FILTER files EXCLUDE REGEX "/pngtest\\.c$")
library(png libpng FILES ${files} HEADERS ${root}/png.h ${root}/pngconf.h ${generated}/png/pnglibconf.h
    LICENCES LICENSE INCLUDE ${generated}/png ${zlib} SYSTEM z)

foreach(name jansson utf8proc xxhash jpeg z png)
    target_compile_options(${name} PRIVATE -O2)
endforeach()

# For the tests alone, so the zip needs no licence of it.
find_source(cmocka)
library(cmocka cmocka FILES ${root}/src/cmocka.c HEADERS ${root}/include/cmocka.h INCLUDE ${root}/include
    PRIVATE HAVE_SIGNAL_H HAVE_INTTYPES_H HAVE_MALLOC_H __USE_MINGW_ANSI_STDIO=1)
