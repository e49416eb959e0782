#include "memory/datatype.h"

#include "api/boundary.h"

using namespace stretto;
using namespace stretto::api;

STRETTO_EXPORT ucc_status_t ucc_dt_create_generic(const ucc_generic_dt_ops_t* ops, void* context,
                                                  ucc_datatype_t* datatype) {
  return guarded(__func__, [&] {
    ucc_datatype_t& result = not_null(datatype, "datatype");
    ucc_dt_generic type{not_null(ops, "ops"), context};
    if ((ops->mask & UCC_GENERIC_DT_OPS_FIELD_FLAGS) == 0) {
      type.ops.flags = 0;
    }
    if ((type.ops.flags & UCC_GENERIC_DT_OPS_FLAG_CONTIG) != 0) {
      require(ops->contig_size > 0, "a contiguous type needs its contig_size");
    } else {
      require(ops->start_pack && ops->start_unpack && ops->packed_size && ops->pack &&
                  ops->unpack && ops->finish,
              "a type that is not contiguous needs all six packing functions");
    }
    require((type.ops.flags & UCC_GENERIC_DT_OPS_FLAG_REDUCE) == 0 || ops->reduce.cb != nullptr,
            "the REDUCE flag is set, and reduce.cb is NULL");
    result = reinterpret_cast<ucc_datatype_t>(new ucc_dt_generic(type)) + UCC_DATATYPE_GENERIC;
  });
}

STRETTO_EXPORT void ucc_dt_destroy(ucc_datatype_t datatype) {
  guarded(__func__, [&] { delete Datatype(datatype).generic(); });
}
