/* Checks MPI's alltoall in its blocking, in-place and nonblocking forms, on new buffers each time.
 */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum Form { BLOCKING, IN_PLACE, NONBLOCKING, FORMS };

static unsigned char pattern(int from, int to, size_t byte, enum Form form) {
  return (unsigned char)(from * 131 + to * 17 + byte * 7 + byte / 251 + form);
}

static int is_right(int rank, int size, int message, enum Form form) {
  const size_t bytes = (size_t)size * message;
  unsigned char* send = malloc(bytes);
  unsigned char* receive = form == IN_PLACE ? send : calloc(bytes, 1);
  for (size_t byte = 0; byte < bytes; ++byte) {
    send[byte] = pattern(rank, (int)(byte / message), byte % message, form);
  }
  if (form == NONBLOCKING) {
    MPI_Request request;
    MPI_Ialltoall(send, message, MPI_BYTE, receive, message, MPI_BYTE, MPI_COMM_WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
  } else {
    MPI_Alltoall(form == IN_PLACE ? MPI_IN_PLACE : send, message, MPI_BYTE, receive, message,
                 MPI_BYTE, MPI_COMM_WORLD);
  }
  int right = 1;
  for (size_t byte = 0; byte < bytes; ++byte) {
    right &= receive[byte] == pattern((int)(byte / message), rank, byte % message, form);
  }
  if (receive != send) {
    free(receive);
  }
  free(send);
  return right;
}

int main(int argc, char** argv) {
  static const int messages[] = {1, 7, 8, 100, 128, 129, 65535, 65536};
  int rank = 0;
  int size = 0;
  int calls = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  for (; calls < (int)(sizeof messages / sizeof *messages) * FORMS; ++calls) {
    if (!is_right(rank, size, messages[calls / FORMS], calls % FORMS)) {
      printf("rank %d: call %d, of %d bytes, was wrong\n", rank, calls, messages[calls / FORMS]);
      MPI_Abort(MPI_COMM_WORLD, 1);
    }
  }
  printf("%d alltoalls were right\n", calls);
  MPI_Finalize();
  return 0;
}
