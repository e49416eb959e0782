#!/usr/bin/env bash
# What a moved install exports and links, and that programs build against it.
source "$(dirname "$0")/../tools/expect.sh"

include=$STRETTO_PREFIX/include
library=$STRETTO_PREFIX/lib/libucc.so.1
strict=(-Wall -Wextra -Werror -fsyntax-only -I"$include")

# Anonymous unions are in the interface, and C99 has them only as an extension.
for header in "$include"/ucc/api/*.h "$include"/stretto/*.h; do
  succeeds cc -xc -std=c99 "${strict[@]}" "$header"
  succeeds c++ -xc++ -std=c++11 "${strict[@]}" "$header"
done

exported() { nm -D --defined-only --format=just-symbols "$1" | sort; }

printf '#include "%s"\n' "$include"/ucc/api/ucc.h "$include"/stretto/*.h >"$scratch/all.c"
succeeds gcc -I"$include" -fsyntax-only -aux-info "$scratch/prototypes" "$scratch/all.c"
grep -E "/include/(ucc|stretto)/" "$scratch/prototypes" | sed -nE 's/.*\*\/ extern [^(]*\b(\w+) \(.*/\1/p' | sort >"$scratch/declared"
exported "$library" | grep -Ev '^_Z(N|NK|T[ISV]N)7stretto' >"$scratch/exported"
succeeds diff "$scratch/declared" "$scratch/exported"

components=("$STRETTO_PREFIX"/lib/ucc/libucc_[tm][lc]_*.so)
for component in "${components[@]}"; do
  [[ $(exported "$component") == stretto_component_v1 ]] || fail "$component exports more than its entry point"
done

succeeds readelf --dynamic "$library"
prints 'SONAME.*\[libucc\.so\.1\]'
prints_times 0 'NEEDED.*lib(uc[pstm]|cuda|nvidia|ibverbs|mlx5|rdmacm|mpi)'
succeeds nm "$library"
prints_times 0 ' (uc[pst]_|cuda[A-Z]|cu[A-Z]|ibv_|mlx5dv_)'

# Nothing leads a tool back to where it was built or first installed.
for tool in ucc_info ucc_perftest; do
  succeeds ldd "$STRETTO_PREFIX/bin/$tool"
  prints_times 0 'libmpi|libcuda|not found'
  [[ $(awk '$1 == "libucc.so.1" { print $3 }' "$output") -ef $library ]] || fail "$tool loads another libucc"
done

cat >"$scratch/program.c" <<'END'
#include <stretto/version.h>
#include <ucc/api/ucc.h>
int main(void) { return printf("UCC %s, Stretto %s\n", ucc_get_version_string(), stretto_version()) < 0; }
END
export PKG_CONFIG_PATH=$STRETTO_PREFIX/lib/pkgconfig
[[ $(pkg-config --variable=libdir ucc) -ef $STRETTO_PREFIX/lib ]] || fail "ucc.pc points elsewhere"
succeeds pkg-config --exact-version=1.8.0 ucc
# A sanitized library links only into a sanitized program.
if ! is_sanitized; then
  read -ra flags < <(pkg-config --cflags --libs ucc)
  succeeds cc -o "$scratch/program" "$scratch/program.c" "${flags[@]}"
  succeeds env LD_LIBRARY_PATH="$STRETTO_PREFIX/lib" "$scratch/program"
  prints '^UCC 1\.8\.0, Stretto [0-9]'
fi

echo "$(wc -l <"$scratch/declared") functions and ${#components[@]} components"
