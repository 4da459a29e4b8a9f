// Reads and writes picture files for the samples. It holds stb's code, so a program includes it in one file only.
#pragma once

#define STB_IMAGE_IMPLEMENTATION
#define STB_IMAGE_WRITE_IMPLEMENTATION
#define STBI_FAILURE_USERMSG
#define STBI_ONLY_JPEG
#define STBI_ONLY_PNG
#include <stb/stb_image.h>
#include <stb/stb_image_write.h>

#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

struct Picture {
  int width, height;
  int channels;                     ///< grey, grey and alpha, RGB, or RGBA
  std::vector<std::uint8_t> bytes;  ///< row by row, with the channels of a pixel side by side
};

/// A PNG or a JPEG, with 8 bits to a channel.
inline Picture load_picture(const std::string& path) {
  std::FILE* const file = std::fopen(path.c_str(), "rb");
  if (file == nullptr) throw std::runtime_error("cannot open " + path + ": " + std::strerror(errno));
  Picture picture{};
  const std::unique_ptr<stbi_uc, void (*)(void*)> bytes(
      stbi_load_from_file(file, &picture.width, &picture.height, &picture.channels, 0), stbi_image_free);
  std::fclose(file);
  if (bytes == nullptr) {
    const char* const reason = stbi_failure_reason();
    throw std::runtime_error("cannot read " + path +
                             " as a PNG or a JPEG: " + (reason != nullptr ? reason : "damaged"));
  }
  picture.bytes.assign(bytes.get(), bytes.get() + std::ptrdiff_t{picture.width} * picture.height * picture.channels);
  return picture;
}

inline void expect_png_name(const std::string& path) {
  if (!path.ends_with(".png") && !path.ends_with(".PNG")) {
    throw std::runtime_error("the result is a PNG, so its name must end in .png, unlike " + path);
  }
}

/// stb's own writer would not notice a full disk, so it only encodes.
inline void save_png(const Picture& picture, const std::string& path) {
  std::string png;
  const auto append = [](void* to, void* data, int size) {
    static_cast<std::string*>(to)->append(static_cast<const char*>(data), static_cast<std::size_t>(size));
  };
  if (!stbi_write_png_to_func(append, &png, picture.width, picture.height, picture.channels, picture.bytes.data(), 0)) {
    throw std::runtime_error("there is not enough memory to encode " + path);
  }
  std::FILE* const file = std::fopen(path.c_str(), "wb");
  const bool is_written = file != nullptr && std::fwrite(png.data(), 1, png.size(), file) == png.size();
  if ((file != nullptr && std::fclose(file) != 0) || !is_written) {
    throw std::runtime_error("cannot write " + path + ": " + std::strerror(errno));
  }
}
