// Makes a program of a library with `invoke`, since a sanitizer cannot be loaded into Python.
//
// Input, in 64-bit numbers and raw bytes: the count of blocks; each block's size and bytes; the count
// of pointers; for each, the block and offset that hold it and the block and offset that it names.
// The command line names the function, whose arguments are the first blocks.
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

int main(int, char** command) {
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
  if (const char* failure = invoke(command[1], blocks.data())) {
    std::fputs(failure, stderr);
    return 1;
  }
  for (std::size_t n = 0; n < blocks.size(); ++n) std::fwrite(blocks[n], 1, sizes[n], stdout);
}
