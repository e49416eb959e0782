# shellcheck shell=bash
# Lets any MPI run a test: as root, on few cores, and with all traffic on this machine.
source "$(dirname "${BASH_SOURCE[0]}")/../tools/expect.sh"
if is_sanitized; then skip "a sanitized library cannot be loaded into an unsanitized MPI"; fi

export UCX_NET_DEVICES=lo UCX_TLS=sm,self,tcp OMPI_CC=cc OMPI_FC=gfortran MPICH_CC=cc MPICH_FC=gfortran
export I_MPI_FABRICS=shm HYDRA_IFACE=lo I_MPI_HYDRA_IFACE=lo
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader
export OMPI_MCA_mpi_yield_when_idle=1 OMPI_MCA_oob_tcp_if_include=lo OMPI_MCA_btl_tcp_if_include=lo
# shellcheck disable=SC2034  # For the scripts that source this.
open_mpi_flags=(--oversubscribe --bind-to none)
