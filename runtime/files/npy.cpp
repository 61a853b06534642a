#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <fstream>
#include <functional>
#include <optional>
#include <utility>

#include "frit/files.h"
#include "runtime/copy.h"
#include "support/fail.h"

namespace frit {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view magic = "\x93NUMPY";
/// In the order of DType.
constexpr auto type_codes =
    std::to_array<std::string_view>({"b1", "u1", "i1", "i4", "i8", "f2", "V2", "f4", "f8"});
// NumPy's own limit.
constexpr size_t highest_rank = 64;

struct Header {
  std::optional<std::string> descr;
  std::optional<bool> fortran_order;
  std::optional<Tensor::Sizes> shape;
};

// The header is a Python dict literal.
class HeaderReader {
 public:
  explicit HeaderReader(std::string_view text) : rest_(text) {}

  Header header() {
    Header result;
    expect("{");
    items("}", [&] {
      const std::string key = string();
      expect(":");
      if (key == "descr") {
        if (accept("[")) fail("it holds a structured array; save one field of it");
        result.descr = string();
      } else if (key == "fortran_order") {
        result.fortran_order = accept("True");
        if (!*result.fortran_order) expect("False");
      } else if (key == "shape") {
        result.shape.emplace();
        expect("(");
        items(")", [&] { result.shape->push_back(size()); });
        if (result.shape->size() > highest_rank)
          fail("it has {} axes, and the most is {}", result.shape->size(), highest_rank);
      } else {
        damaged("descr, fortran_order or shape as a key");
      }
    });
    if (!result.descr || !result.fortran_order || !result.shape)
      damaged("descr, fortran_order and shape");
    return result;
  }

 private:
  [[noreturn]] static void damaged(std::string_view wanted) {
    fail("its header is damaged: expected {}", wanted);
  }

  bool accept(std::string_view text) {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
    if (!rest_.starts_with(text)) return false;
    rest_.remove_prefix(text.size());
    return true;
  }

  void expect(std::string_view text) {
    if (!accept(text)) damaged(text);
  }

  template <class Read>
  void items(std::string_view close, const Read& read) {
    while (!accept(close)) {
      read();
      if (!accept(",")) return expect(close);
    }
  }

  std::string string() {
    const char quote = accept("'") ? '\'' : (expect("\""), '"');
    const std::string text(rest_.substr(0, rest_.find(quote)));
    if (!std::ranges::all_of(text, [](char c) { return c >= ' ' && c <= '~'; }))
      damaged("plain text");
    rest_.remove_prefix(text.size());
    expect({&quote, 1});
    return text;
  }

  int64_t size() {
    int64_t value = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), value);
    if (error != std::errc() || value < 0) damaged("a size from 0 to 2^63 - 1");
    rest_.remove_prefix(end - rest_.data());
    return value;
  }

  std::string_view rest_;
};

int64_t read_up_to(std::istream& file, void* to, int64_t bytes) {
  return file.read(static_cast<char*>(to), bytes).gcount();
}

Header read_header(std::istream& file) {
  std::string start(magic.size(), '\0');
  start.resize(read_up_to(file, start.data(), std::ssize(start)));
  if (start.empty()) fail("the file is empty");
  if (start.starts_with("PK"))
    fail("it is a zip archive, such as .npz or .pt; save each array with numpy.save");
  if (start.starts_with("\x1f\x8b")) fail("it is compressed; unpack it with gunzip");
  if (start.starts_with('\x80'))
    fail("it is a pickle, which frit never loads; save the array with numpy.save");
  if (!magic.starts_with(start)) fail("it is not a .npy file; make one with numpy.save");

  const auto read_all = [&](void* to, int64_t bytes) {
    if (read_up_to(file, to, bytes) < bytes)
      fail("the file is truncated: it ends inside its header");
  };
  std::array<uint8_t, 2> version{};
  read_all(version.data(), 2);
  if (version[0] < 1 || version[0] > 3 || version[1] != 0) {
    fail("it is in .npy version {}.{}, and frit reads 1.0, 2.0 and 3.0", version[0], version[1]);
  }
  uint32_t length = 0;
  read_all(&length, version[0] == 1 ? 2 : 4);
  constexpr uint32_t longest_header = 1 << 20;
  if (length > longest_header) fail("its header is damaged: it claims to be {} bytes long", length);
  std::string text(length, '\0');
  read_all(text.data(), length);
  return HeaderReader(text).header();
}

DType dtype_of_code(std::string_view descr) {
  const std::string_view code =
      descr.substr(std::min(descr.find_first_not_of("<>=|"), descr.size()));
  if (code.starts_with('O'))
    fail(
        "it holds pickled objects, which frit never loads; save numbers, as astype(\"float32\") "
        "gives");
  const auto* found = std::ranges::find(type_codes, code);
  if (found == type_codes.end() || descr.size() > code.size() + 1) {
    fail(
        "its dtype is '{}'; use astype to make it bool, uint8, int8, int32, int64, float16, "
        "float32 or float64",
        descr);
  }
  return static_cast<DType>(found - type_codes.begin());
}

// Where the length of the file is known, a damaged shape is refused before memory is taken for it.
Tensor read_elements(std::istream& file, DType dtype, const Tensor::Sizes& shape,
                     std::optional<int64_t> file_size) {
  auto bytes = static_cast<int64_t>(size_of(dtype));
  // As in NumPy, an empty array's other sizes must not overflow either, since strides come of them.
  for (const int64_t size : shape) {
    if (size > INT64_MAX / bytes) fail("size overflow: {} * {} exceeds 64 bits", bytes, size);
    bytes *= std::max<int64_t>(size, 1);
  }
  if (std::ranges::count(shape, 0) > 0) bytes = 0;
  const auto check_length = [&](int64_t present) {
    if (present == bytes) return;
    fail("the file is {}: {} takes {} bytes, but {} follow the header",
         present < bytes ? "truncated" : "too long",
         Type{dtype, {shape.begin(), shape.end()}}.str(), bytes, present);
  };
  if (file_size) check_length(*file_size - file.tellg());
  Tensor tensor = Tensor::empty(dtype, shape);
  check_length(read_up_to(file, tensor.data(), bytes));
  if (file.peek() != EOF) fail("the file is too long: more follows its {}", tensor.str());
  return tensor;
}

Tensor read_array(std::istream& file, std::optional<int64_t> file_size) {
  const Header header = read_header(file);
  const DType dtype = dtype_of_code(*header.descr);
  Tensor tensor = read_elements(file, dtype, *header.shape, file_size);

  auto* const bytes = static_cast<uint8_t*>(tensor.data());
  const size_t width = size_of(dtype);
  const size_t length = tensor.numel() * width;
  if (header.descr->starts_with('>')) {
    for (size_t at = 0; at < length; at += width) std::reverse(bytes + at, bytes + at + width);
  }
  if (dtype == boolean) std::replace_if(bytes, bytes + length, [](uint8_t b) { return b > 1; }, 1);
  if (!*header.fortran_order) return tensor;

  Tensor::Sizes strides;
  int64_t stride = 1;
  for (const int64_t size : tensor.shape())
    strides.push_back(std::exchange(stride, stride * std::max<int64_t>(size, 1)));
  // Strides would change the order of sums, and so the last bits of results.
  return Tensor::borrow(bytes, dtype, tensor.shape(), strides, Device::cpu(), tensor.owner())
      .contiguous();
}

std::string_view elements_of(const Tensor& host) {
  return {static_cast<const char*>(host.data()), host.numel() * size_of(host.dtype())};
}

// All that comes before the elements. Its padding begins with the seal: 32 bits of a hash of the
// rest, as spaces and tabs, which readers skip.
std::string header_for(const Tensor& host) {
  std::string header = fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                                   size_of(host.dtype()) == 1 ? '|' : '<',
                                   type_codes.at(static_cast<size_t>(host.dtype())),
                                   fmt::join(host.shape(), ", "), host.rank() == 1 ? "," : "");
  constexpr std::hash<std::string_view> hash;
  const size_t seal = hash(header) ^ hash(elements_of(host));
  for (int bit = 0; bit < 32; ++bit) header += (seal >> bit & 1) == 0 ? ' ' : '\t';
  constexpr size_t alignment = 64;
  const size_t preamble = magic.size() + 4;
  header.append(alignment - 1 - (preamble + header.size()) % alignment, ' ') += '\n';
  return fmt::format("{}\1{}{}{}{}", magic, '\0', static_cast<char>(header.size() % 256),
                     static_cast<char>(header.size() / 256), header);
}

}  // namespace

Tensor read_npy(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  try {
    if (!file) throw Error(std::generic_category().message(errno));
    file.exceptions(std::ios::badbit);
    std::error_code no_size;
    const uintmax_t size = std::filesystem::file_size(path, no_size);
    return read_array(file, no_size ? std::nullopt : std::optional<int64_t>(size));
  } catch (const std::ios::failure& error) {
    fail("cannot read {}: {}", path.string(), error.code().message());
  } catch (const Error& error) {
    fail("cannot read {}: {}", path.string(), error.what());
  }
}

void write_npy(std::ostream& file, const Tensor& tensor) {
  const Tensor host =
      converted(tensor.to(Device::cpu()), tensor.dtype() == bf16 ? f32 : tensor.dtype());
  file << header_for(host) << elements_of(host);
}

bool is_sealed_npy(const std::filesystem::path& path) {
  // Longer than any header of ours.
  std::string start(4096, '\0');
  std::ifstream file(path, std::ios::binary);
  start.resize(read_up_to(file, start.data(), std::ssize(start)));
  // This spares reading all of a file that NumPy wrote.
  if (start.find('\t', start.find('}')) > start.find('\n', start.find('}'))) return false;
  try {
    return start.starts_with(header_for(read_npy(path)));
  } catch (const Error&) {
    return false;
  }
}

}  // namespace frit
