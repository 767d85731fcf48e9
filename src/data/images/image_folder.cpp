#include <algorithm>
#include <cctype>
#include <set>

#include "core/error_context.hpp"
#include "kiln/data/images.hpp"

namespace kiln::detail {
namespace {

namespace fs = std::filesystem;

bool is_image(const fs::path& path) {
  constexpr std::string_view known[] = {".jpg",  ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif",
                                        ".tiff", ".gif",  ".bmp", ".ppm",  ".pgm", ".pnm"};
  std::string extension = path.extension();
  for (char& c : extension) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return std::ranges::count(known, extension) > 0 && is_regular_file(path);
}

/// The folder's entries in sorted order, without hidden files and macOS archive metadata.
std::vector<fs::path> visible_in(const fs::path& folder) {
  std::vector<fs::path> paths;
  for (const fs::path& path : std::set<fs::path>(fs::directory_iterator(folder), {})) {
    if (!path.filename().native().starts_with('.') && path.filename() != "__MACOSX") paths.push_back(path);
  }
  return paths;
}

/// `visited` breaks cycles of symbolic links.
void add_class(ImageListing& listing, const fs::path& folder, std::set<fs::path>& visited) {
  if (!visited.insert(canonical(folder)).second) return;
  for (const fs::path& path : visible_in(folder)) {
    if (is_directory(path)) {
      add_class(listing, path, visited);
    } else if (is_image(path)) {
      listing.samples.emplace_back(path, listing.classes.size());
    } else {
      listing.skipped.push_back(path);
    }
  }
}

DType dtype_of_first(const ImageListing& listing) {
  try {
    return read_image(listing.samples[0].first, {}).spec.dtype;
  } catch (const Error&) {
    // A bad file is reported with its own sample, and leaves the others usable.
    return DType::u8;
  }
}

}  // namespace

ImageListing::ImageListing(const fs::path& root, std::optional<DType> dtype) {
  const std::string subject = about_file("ImageFolder", root);
  try {
    for (const fs::path& path : visible_in(root)) {
      if (!is_directory(path)) {
        skipped.push_back(path);
        continue;
      }
      const std::size_t before = samples.size();
      std::set visited{canonical(root)};
      add_class(*this, path, visited);
      // Skipping an empty class would number the later classes differently than in the other splits.
      if (samples.size() == before)
        fail("{}: the class '{}' has no JPEG, PNG, WebP, TIFF, GIF, BMP, PPM or PGM file", subject,
             path.filename().string());
      classes.push_back(path.filename());
    }
  } catch (const fs::filesystem_error& error) {
    fail("{}: cannot read '{}': {}", subject, error.path1().string(), error.code().message());
  }
  if (classes.empty()) fail("{}: expected a folder for each class in it, got none", subject);
  if (dtype != DType::u8) stored = dtype_of_first(*this);
}

HostData ImageListing::read(std::int64_t index) const {
  const fs::path& path = at(index).first;
  HostData image = read_image(path, stored);
  if (image.spec.dtype != stored) {
    fail(
        "{}: its values are {}, but those of the first image {}; give ImageFolder the dtype u8 to scale all "
        "to 8 bits",
        about_file("ImageFolder", path), image.spec.dtype, stored);
  }
  return image;
}

const std::pair<fs::path, std::int64_t>& ImageListing::at(std::int64_t index) const {
  if (index < 0 || index >= std::ssize(samples))
    fail("ImageFolder: index {} is out of range for {} samples", index, samples.size());
  return samples[index];
}

}  // namespace kiln::detail
