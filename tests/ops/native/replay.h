// Makes a program of a library with `invoke`, since a sanitizer cannot be loaded into Python.
//
// It makes calls until its input ends. A call is a line that names the function, and then, in 64-bit numbers
// and raw bytes: the count of blocks; each block's size and bytes; the count of pointers; for each, the block
// and offset that hold it and the block and offset that it names. The function's arguments are the first blocks.
// Output: every block's bytes after the call.

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

static std::size_t read_number() {
  std::size_t number;
  if (std::fread(&number, sizeof number, 1, stdin) != 1) std::abort();
  return number;
}

static void replay(const char* name) {
  std::vector<void*> blocks(read_number());
  std::vector<std::size_t> sizes;
  for (void*& block : blocks) {
    sizes.push_back(read_number());
    block = std::malloc(sizes.back());  // of the exact size, so that ASan sees its ends
    if (std::fread(block, 1, sizes.back(), stdin) != sizes.back()) std::abort();
  }
  const auto read_address = [&] {
    char* block = static_cast<char*>(blocks[read_number()]);
    return block + read_number();
  };
  for (std::size_t pointers = read_number(); pointers > 0; --pointers) {
    char *place = read_address(), *target = read_address();
    std::memcpy(place, &target, sizeof target);
  }
  if (const char* failure = invoke(name, blocks.data())) {
    std::fputs(failure, stderr);
    std::exit(1);
  }
  for (std::size_t n = 0; n < blocks.size(); ++n) std::fwrite(blocks[n], 1, sizes[n], stdout);
  std::fflush(stdout);
  for (void* block : blocks) std::free(block);
}

int main() {
  for (char name[200]; std::fgets(name, sizeof name, stdin);) replay(std::strtok(name, "\n"));
}
