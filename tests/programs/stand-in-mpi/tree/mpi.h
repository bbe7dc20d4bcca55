/* An MPI of one rank, with only the calls that the probe and ../main.c make. */
#define MPI_VERSION 3
#define MPI_SUCCESS 0
#define MPI_MAX_PROCESSOR_NAME 128

typedef int MPI_Comm, MPI_Datatype;
#define MPI_COMM_WORLD 1
#define MPI_DOUBLE 2

int MPI_Init(int *argc, char ***argv);
int MPI_Finalize(void);
int MPI_Comm_rank(MPI_Comm comm, int *rank);
int MPI_Comm_size(MPI_Comm comm, int *size);
int MPI_Barrier(MPI_Comm comm);
int MPI_Get_library_version(char *version, int *length);
int MPI_Get_processor_name(char *name, int *length);
int MPI_Type_size(MPI_Datatype type, int *size);
