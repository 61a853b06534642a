// Continues a prompt with the sampler that tiny_gpt.py saved. The decoding loop is one call.

#include <frit/frit.h>

#include <iostream>
#include <string>

namespace {

template <class T>
frit::Tensor scalar(T number) {
  frit::Tensor tensor = frit::Tensor::empty(frit::dtype_of<T>(), {});
  tensor.elements<T>()[0] = number;
  return tensor;
}

}  // namespace

int main(int count, char** words) {
  if (count < 3 || count > 5 || *words[2] == '\0') {
    std::cerr << "usage: sample FOLDER PROMPT [BYTES [SEED]]\n";
    return 2;
  }
  try {
    const frit::BoundProgram sample(frit::load_function(words[1]));
    const std::string text = words[2];
    const frit::Tensor prompt = frit::Tensor::empty(frit::i64, {std::ssize(text)});
    for (size_t at = 0; at < text.size(); ++at)
      prompt.elements<int64_t>()[at] = static_cast<unsigned char>(text[at]);
    const int64_t bytes = count > 3 ? std::stoll(words[3]) : 200;
    const int64_t seed = count > 4 ? std::stoll(words[4]) : 0;

    const frit::Outputs sampled = sample.run({prompt, scalar(bytes), scalar(seed), scalar(0.7)});
    for (const int64_t byte : sampled[0].elements<int64_t>()) std::cout << static_cast<char>(byte);
    std::cout << '\n';
  } catch (const frit::Error& error) {
    std::cerr << "sample: " << error.what() << '\n';
    return 1;
  } catch (const std::exception&) {
    std::cerr << "sample: BYTES and SEED must be whole numbers\n";
    return 2;
  }
}
